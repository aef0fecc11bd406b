"""Hide what a cluster adds to a login shell: its Spack, module program, scheduler and MPI.

A test that needs one of them brings its own, so the result is the same on every machine.
"""

import atexit
import os
import re
import shutil
import tempfile
from functools import cache
from pathlib import Path

PATH = os.environ.get("PATH", os.defpath)

_PROGRAMS = re.compile(
    r"spack|modulecmd|s(batch|cancel|control|info|queue|run)|q(conf|del|host|stat|sub)|pbsnodes"
    r"|mpi(cc|cxx|fort|exec|run|chversion|name)|ompi_info|ucx_info"
)
_VARIABLES = re.compile(
    r"(_*MODULES?|_*LMOD|_ModuleTable|BASH_FUNC_|SLURM_|SBATCH_|SQUEUE_|SINFO_|SGE_|PBS_).*"
    r"|(OMPI|OPAL|PMIX|MPICH|MV2|I_MPI|UCX|NCCL)_.*|CUDA_VISIBLE_DEVICES|NVSDKCUDA_ROOT"
    r"|LOADEDMODULES|_LMFILES_|BASH_ENV|SPACK_ENV|COLUMNS|NO_COLOR|FORCE_COLOR"
)


def site_variables():
    return list(filter(_VARIABLES.fullmatch, os.environ))


def _without_site_programs(directory):
    """The directory itself, or a temporary one with links to all its other programs."""
    names = os.listdir(directory) if os.access(directory, os.R_OK | os.X_OK) else []
    if not any(map(_PROGRAMS.fullmatch, names)):
        return directory
    links = Path(tempfile.mkdtemp(prefix="stackops-path-"), "bin")
    atexit.register(shutil.rmtree, links.parent, ignore_errors=True)
    links.mkdir()
    links.parent.chmod(0o755)  # some tests give up root's rights
    for name in names:
        if not _PROGRAMS.fullmatch(name):
            (links / name).symlink_to(Path(directory, name).absolute())
    return str(links)


@cache
def plain_path():
    return os.pathsep.join(map(_without_site_programs, PATH.split(os.pathsep)))
