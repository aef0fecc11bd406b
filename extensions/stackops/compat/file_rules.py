"""Are a stack's installed files complete?"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from stackops.base.messages import counted, some

from . import mpi_rules
from .build import Build
from .contents import Binary, Contents
from .error_rules import missing_library
from .finding import Finding
from .stack import Stack


def unread(file: Binary, subject: str, repair: str, is_needed: bool) -> Finding:
    message = f"{file.path} {file.problem}"
    if file.unreadable:
        remedy = "Run the command as a user who can read the file."
        return Finding("unknown", "unreadable-file", subject, message, remedy)
    return Finding("fail" if is_needed else "unknown", "damaged-file", subject, message, repair)


def _absent(build: Build, spack: str, rebuild: str) -> Finding:
    if not build.prefix:
        message = "the package is in the lock, but it is not installed in Spack's store"
        return Finding("fail", "not-installed", build.label, message, f"Run `{spack} install`.")
    return Finding(
        "fail",
        "not-installed",
        build.label,
        f"{build.label} should be in {build.prefix}, which is missing, empty or unreadable",
        "Mount that file system, or let this user read it. Otherwise "
        + ("correct the prefix of this external." if build.external else f"{rebuild}."),
    )


def _faults(build: Build, contents: Contents, rebuild: str) -> Iterator[Finding]:
    for name, needed_by, certain in contents.missing or ():
        needs = f"{build.label} needs {name} (for {some(needed_by, 3)})"
        yield missing_library(
            build.label,
            f"{needs}, which the loader cannot find"
            if certain
            else f"{needs}, and only Spack can say whether its module adds that directory",
            f"Install the system package that provides {name} on this node, or {rebuild}."
            if certain
            else "Name the environment with -e, and run this command where Spack is available.",
            certain,
        )
    for file in contents.damaged:
        yield unread(file, build.label, f"Restore the file, or {rebuild}.", is_needed=True)
    if build.role == "mpi":
        yield from mpi_rules.of_files(build, contents, rebuild)


def judge_files(
    stack: Stack, builds: Sequence[Build], contents: Mapping[str, Contents]
) -> list[Finding]:
    """What is wrong with the files of these builds, whatever the node's GPUs."""
    spack = f"spack -e {stack.folder or 'ENV'}"
    findings: list[Finding] = []
    for build in builds:
        rebuild = (
            f"run `spack uninstall -y /{build.hash:.7}` and apply the plan again"
            if stack.staged
            else f"run `{spack} install --overwrite /{build.hash:.7}`"
        )
        if build.hash in contents:
            faults = _faults(build, contents[build.hash], rebuild)
            findings += (replace(fault, build=build) for fault in faults)
        elif build.prefix or (stack.store_found and not build.external):
            findings.append(replace(_absent(build, spack, rebuild), build=build))
        elif not build.external:  # an external that comes from a module has no prefix
            message = "no Spack store was found, so the installed files could not be checked"
            remedy = "Set SPACK_ROOT to the Spack that installed this stack, or set STACKOPS_STATE."
            findings.append(
                Finding("unknown", "store-not-found", "installed files", message, remedy)
            )
    if findings or not contents:
        return findings
    message = f"found {counted(len(contents), 'package')}"
    if all(each.missing is not None for each in contents.values()):
        count = counted(sum(each.binaries for each in contents.values()), "binary", "binaries")
        message += f", and every library needed by their {count}"
    return [Finding("ok", "supported", "installed files", message)]
