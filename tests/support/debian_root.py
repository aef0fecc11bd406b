"""Build in the root file system of another Debian release, as an ordinary user there."""

import os
import shutil
import subprocess
from dataclasses import dataclass
from pathlib import Path

from stackops.base import paths
from support import tools
from support.frameworks import Installation, write_environment

_NOBODY = 65534
_VARIABLES = {
    "PATH": "/usr/bin:/bin",
    "HOME": "/state",
    "PYTHONPATH": "/opt/clingo",
    "STACKOPS_ROOT": "/stackops",
    "STACKOPS_STATE": "/state",
    "SPACK_SYSTEM_CONFIG_PATH": "/stackops/site-config",
    "SPACK_USER_CONFIG_PATH": "/state/config",
    "SPACK_USER_CACHE_PATH": "/state/cache",
}
# The mounts are private to this process, and end with it.
_ENTER = 'while [ "$1" != -- ]; do mount --rbind "$1" "$2"; shift 2; done; shift; exec "$@"'


def trixie(*packages):
    """A minimal Debian 13 with compilers, what Spack needs, and `packages`."""
    if os.geteuid() or not shutil.which("debootstrap"):
        tools.missing("another root file system needs root and debootstrap")

    def fetch(folder):
        minimal = ("--variant=minbase", "--include=gcc,g++,gfortran,make")
        tools._run("debootstrap", *minimal, "trixie", folder)
        apt = ("chroot", folder, "apt-get", "-qq")
        tools._run(*apt, "update")
        wanted = ("python3", "python3-cffi", "patch", "file", *packages)
        tools._run(*apt, "install", "-y", "--no-install-recommends", *wanted)

    return tools._once("trixie", packages, fetch)


@dataclass
class InstallationInRoot(Installation):
    root: Path

    def _entering(self):
        solver = tools.wheel("clingo==5.8.0", "--python-version=3.13")
        mounts = {"proc": "/proc", "dev": "/dev", "stackops": paths.ROOT, "opt/clingo": solver}
        for name in ("spack", "spack-packages", "mirror"):
            mounts[f"state/{name}"] = paths.state() / name
            mounts[f"state/{name}"].mkdir(exist_ok=True)
        words = []
        for inside, outside in mounts.items():
            (self.root / inside).mkdir(parents=True, exist_ok=True)
            words += [outside, self.root / inside]
        return [
            *("unshare", "--mount", "--net", "sh", "-ec", _ENTER, "sh", *words, "--"),
            *("chroot", f"--userspec={_NOBODY}:{_NOBODY}", self.root, "env", "-i"),
            *(f"{name}={value}" for name, value in _VARIABLES.items()),
        ]

    def command(self):
        return [*self._entering(), "/state/spack/bin/spack", "-e", f"/state/{self.folder.name}"]

    def run(self, *command):
        return subprocess.check_output([*self._entering(), *command], text=True)


def environment(root, name, spec):
    built = InstallationInRoot(root / "state" / name, root)
    write_environment(built.folder, [spec], store="/state/store")
    for path in (built.folder.parent, built.folder, built.folder / "spack.yaml"):
        os.chown(path, _NOBODY, _NOBODY)
    built.spack("external", "find", "abci.gcc", "gmake")
    return built
