"""Fit the environment `workstation` to this machine, in its included file local.yaml."""

from __future__ import annotations

import platform
import shutil
from pathlib import Path
from typing import Any

import yaml

from stackops.base import files, paths, schemas
from stackops.base.errors import StackopsError
from stackops.site.site_facts import load_facts
from stackops.spack_adapter import process
from stackops.spack_adapter.toolkits import Compiler, Toolkit, inspect_gcc, inspect_nvcc

DEFAULT_NVCC = "/usr/local/cuda/bin/nvcc"
_HEADER = "# This machine, as ./quickstart found it. It sets these keys again and keeps others.\n"


def host_compiler(search_path: str | None = None) -> Compiler:
    """The gcc on PATH, with what else every build needs."""
    for program, debian, redhat in (
        ("gcc", "gcc", "gcc"),
        ("g++", "g++", "gcc-c++"),
        ("make", "make", "make"),
    ):
        if not shutil.which(program, path=search_path):
            raise StackopsError(
                f"{program} is missing: install {debian} (Debian, Ubuntu) or {redhat} (RHEL)"
            )
    if compiler := inspect_gcc(search_path):
        return compiler
    raise StackopsError("gcc and g++ on PATH do not run, or are of different releases")


def host_toolkit() -> Toolkit | None:
    """The toolkit of the nvcc on PATH, else the one in NVIDIA's default place."""
    places = [shutil.which("nvcc"), DEFAULT_NVCC]
    return next(filter(None, (inspect_nvcc(Path(place)) for place in places if place)), None)


def _can_build_checks(toolkit: Toolkit, compiler: Compiler) -> bool:
    release = load_facts().toolkit(toolkit.version)
    return release is None or release.accepts_gcc(compiler.version)


def fitted(
    old: dict[str, Any], compiler: Compiler, toolkit: Toolkit | None, openmpi: str
) -> dict[str, Any]:
    """The content of local.yaml, with what someone else put in `old` kept."""
    fortran = "fortran" in compiler.programs
    settings: dict[str, dict[str, Any]] = {
        # The build then also runs on other machines that share this file system.
        "all": {"require": [f"target={platform.machine()}"]},
        "gcc": {"prefer": [f"@={compiler.version}"]},
        "openmpi": {
            "prefer": [
                f"@={openmpi}",
                "+cuda" if toolkit else "~cuda",
                "+fortran" if fortran else "~fortran",
            ]
        },
    }
    packages = dict(old.get("packages") or {})
    checks = []
    cuda = dict(packages.pop("cuda", None) or {})
    cuda.pop("prefer", None)
    externals = [each for each in cuda.pop("externals", ()) if _still_there(each, toolkit)]
    if toolkit:
        spec = f"cuda@={toolkit.version}"
        externals.insert(0, {"spec": spec, "prefix": str(toolkit.prefix)})
        cuda["prefer"] = [f"@={toolkit.version}"]
        if _can_build_checks(toolkit, compiler):
            checks.append(f"stackops-checks ^{spec}")
    if externals:
        cuda["externals"] = externals
    if cuda:
        packages["cuda"] = cuda
    for name, setting in settings.items():
        packages[name] = {**(packages.get(name) or {}), **setting}
    definitions = [each for each in old.get("definitions") or () if "gpu_checks" not in each]
    return {**old, "definitions": [{"gpu_checks": checks}, *definitions], "packages": packages}


def _still_there(external: dict[str, Any], toolkit: Toolkit | None) -> bool:
    """Whether an earlier external is some other toolkit, and has not been removed."""
    if "prefix" not in external:
        return True
    prefix = Path(external["prefix"])
    return prefix.is_dir() and not (toolkit and prefix.resolve() == toolkit.prefix.resolve())


def _read(path: Path) -> dict[str, Any]:
    if not path.exists() or not path.stat().st_size:
        return {}
    files.read_yaml(path)  # for its clear errors; it would turn the user's numbers into text
    document = yaml.safe_load(files.read_text(path)) or {}
    schemas.check(document, "workstation-local", path)
    return dict(document)


def fit(folder: Path, openmpi: str) -> str:
    """Write `folder`/local.yaml for this machine and that release of Open MPI; say what it holds.

    When nothing has changed it writes nothing and does not start Spack.
    """
    compiler, toolkit = host_compiler(), host_toolkit()
    path = folder / "local.yaml"
    old = _read(path)
    new = fitted(old, compiler, toolkit, openmpi)
    if new != old or not (paths.state() / "config" / "packages.yaml").exists():
        process.run("external", "find", "gcc", "gmake", job="finding gcc and make")
    if new != old:
        # The lock first: were this interrupted between the two, a stale lock would stay for good.
        (folder / "spack.lock").unlink(missing_ok=True)
        files.write_whole(path, _HEADER + yaml.safe_dump(new, default_flow_style=None))

    parts = [f"Open MPI {openmpi}", f"gcc {compiler.version}"]
    if "fortran" not in compiler.programs:
        parts[-1] += " without Fortran"
    parts.append(f"CUDA {toolkit.version} in {toolkit.prefix}" if toolkit else "no CUDA toolkit")
    if toolkit and not _can_build_checks(toolkit, compiler):
        parts[-1] += ", whose nvcc refuses this gcc, so there are no GPU checks"
    return ", ".join(parts)
