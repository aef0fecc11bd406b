"""Word the steps of a plan."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence

from stackops.compat import remedies, versions
from stackops.compat.build import Build
from stackops.compat.facts import Toolkit
from stackops.compat.finding import Finding
from stackops.compat.node import Node
from stackops.plan.additions import FOLLOWERS, LIBRARIES
from stackops.plan.change import Step


def driver_step(driver: str, nodes: Sequence[Node], toolkit: Toolkit | None, asked: bool) -> Step:
    """`asked` tells a driver that was asked for from one that the toolkit needs."""
    now = sorted({node.driver or "none" for node in nodes}, key=versions.key)
    reason = f"in place of {', '.join(now)}"
    if toolkit and not asked:
        reason += f", which is too old for CUDA {toolkit.series}"
    how = remedies.install_driver(nodes[0], driver if asked else f"{driver} or newer")
    names = tuple(node.name for node in nodes)
    back = versions.major(now[-1]) > versions.major(driver)
    return Step("upgrade-driver", f"driver {driver}", f"{reason}. {how}", names, driver, back)


def new_hardware_step(driver: str, node: Node) -> Step:
    """It names no nodes, since they don't exist yet."""
    reason = f"or newer on the {node.name}" + (f"; {node.driver} is too old" if node.driver else "")
    return Step("upgrade-driver", f"driver {driver}", reason, driver=driver)


def blocked_steps(obstacles: Sequence[Finding]) -> Iterator[Step]:
    """One step for each subject. A driver is beside the point where the GPU is too old."""
    hopeless = [fault for fault in obstacles if not fault.needs_driver]
    for fault in hopeless or obstacles:
        yield Step(
            "blocked", fault.subject, f"{fault.message}. {fault.remedy}".strip(), fault.nodes
        )


def compiler_finding(step: Step) -> Finding:
    remedy = "Give a gcc that it takes a row under `downloads` in the site's facts.yaml."
    return Finding("fail", "no-host-compiler", step.subject, step.reason, remedy)


def keep_steps(
    staying: Sequence[Build], cuda: str | None, rebuilt: Collection[str], misfits: Sequence[Finding]
) -> Iterator[Step]:
    """The applications that stay behind, and the builds that new hardware can't run natively."""
    faults = [finding for finding in misfits if finding.status != "ok"]
    named = {finding.subject for finding in faults}
    for finding in faults:
        yield Step("keep", finding.subject, finding.message)
    # The rules give a toolkit's warning once, and not again for each build that shares it.
    for build in staying:
        if build.cuda_archs and f"cuda@{build.cuda}" in named and build.label not in named:
            yield Step("keep", build.label, "no native code for the new GPU, only PTX")
    by_hash = {build.hash: build for build in staying}
    for build in staying if cuda else ():
        if not build.root or build.cuda in (None, cuda) or build.name in rebuilt:
            continue
        if build.external:
            yield Step("keep", build.label, "it is an external, which Spack cannot build again")
        elif build.name not in {*FOLLOWERS, *LIBRARIES}:
            libraries = (by_hash[each] for each in build.depends if by_hash[each].name == "cudnn")
            made_for = f"CUDA {versions.series(build.cuda or '')}" + "".join(
                f" and cuDNN {versions.series(library.version)}" for library in libraries
            )
            reason = f"stays on {made_for}, as this release is not known to work with another"
            yield Step("keep", build.label, reason)


def retire_steps(leaving: Sequence[Build]) -> Iterator[Step]:
    for build in sorted(leaving, key=lambda b: (versions.key(b.cuda or b.version), not b.cuda)):
        why = f"goes with CUDA {build.cuda}" if build.cuda else "its files stay in the store"
        yield Step("retire", build.label, why)


def code_note(staying: Sequence[Build], read: Collection[str]) -> str:
    """Where the knowledge of the builds' GPU code came from."""
    builds = [build for build in staying if build.cuda]
    count = sum(build.hash in read for build in builds)
    if count == len(builds):
        return "GPU code was read from the installed binaries."
    if count:
        return f"GPU code was read from {count} installed builds; for the rest, cuda_arch was used."
    return (
        "Nothing is installed here, so GPU code was taken from each build's cuda_arch;"
        " a build without one, such as a prebuilt wheel, was not checked."
    )
