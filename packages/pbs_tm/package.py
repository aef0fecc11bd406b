import os
import re
import shlex
from pathlib import Path

from spack.package import *

from spack_repo.abci.build_systems.errors import SiteMustSupply
from spack_repo.abci.build_systems.system import SystemLibrary, is_system_prefix

#: Releases of libpbs use these libraries without naming them. The first set that links is taken.
COMPANIONS = ([], ["-lsec"], ["-lcrypto", "-lz"], ["-lsec", "-lcrypto", "-lz"])


def pbs_roots() -> list[str]:
    """Where PBS is installed, by its own settings and else by its defaults."""
    settings = Path(os.environ.get("PBS_CONF_FILE", "/etc/pbs.conf"))
    text = settings.read_text(errors="replace") if os.access(settings, os.R_OK) else ""
    named = [os.environ.get("PBS_EXEC"), *re.findall(r"(?m)^\s*PBS_EXEC=[\"']?([^\s\"']+)", text)]
    return [*filter(None, named), "/opt/pbs", "/usr"]


class PbsTm(SystemLibrary):
    """The task manager library of the site's PBS, through which mpirun starts ranks in a job.
    For Torque, declare an external."""

    homepage = "https://www.openpbs.org"

    system_headers = ["tm.h"]
    system_libraries = ["libpbs"]
    system_roots = pbs_roots()
    # No distribution has it, so there is no package to name.
    system_advice = (
        "Install the development package that came with your PBS (pbspro-devel or openpbs-devel),"
        " or build Open MPI with schedulers=none."
    )

    # An environment that requires +found, and only prefers schedulers=tm, uses PBS where it is.
    variant("found", default=True, description="The host that concretizes has PBS")
    if not any(next(Path(root).glob("lib*/libpbs.so*"), None) for root in system_roots):
        conflicts("+found", msg="this host has no PBS")

    def prefix_for_configure(self, compiler: str, folder: Path) -> str:
        """A value for Open MPI's --with-tm, made in `folder` unless Torque has provided one.

        Without a pbs-config, configure guesses how to link libpbs. Release 5 guesses libraries
        that the host may lack, and no release finds those that PBS Professional brings along.
        """
        root = Path(self.root)
        if (root / "bin/pbs-config").exists():
            return str(root)
        for name in ("bin", "include"):
            (folder / name).mkdir(parents=True, exist_ok=True)
        force_symlink(str(root / "include/tm.h"), str(folder / "include/tm.h"))
        answers = {
            "--prefix": str(root),
            "--cflags": "" if is_system_prefix(str(root)) else f"-I{root}/include",
            "--libs": " ".join(self._link_flags(compiler, folder)),
        }
        cases = "".join(f"{key}) echo {shlex.quote(text)} ;;\n" for key, text in answers.items())
        (folder / "bin/pbs-config").write_text(f'#!/bin/sh\ncase "$1" in\n{cases}esac\n')
        (folder / "bin/pbs-config").chmod(0o755)
        return str(folder)

    def _link_flags(self, compiler: str, folder: Path) -> list[str]:
        places = []
        if not is_system_prefix(self.root):
            for library in sorted(Path(self.root).glob("lib*/libpbs.so"))[:1]:
                places = [f"-L{library.parent}", f"-Wl,-rpath,{library.parent}"]
        source = folder / "trial.c"
        source.write_text("int tm_init(void);\nint main(void) { return tm_init(); }\n")
        cc, complaints = Executable(compiler), []
        for companions in COMPANIONS:
            flags = [*places, "-lpbs", *companions, "-lpthread"]
            command = [str(source), "-o", str(folder / "trial"), *flags]
            complaints.append(cc(*command, output=str, error=str, fail_on_error=False))
            if cc.returncode == 0:
                return flags
        raise SiteMustSupply(
            f"No program can be linked with the libpbs in {self.root}. Install the libraries that"
            " the linker names below, or build Open MPI with schedulers=none.",
            long_message=complaints[0],
        )
