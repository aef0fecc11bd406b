from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemGdbm(SystemLibrary):
    """The operating system's GNU dbm library."""

    homepage = "https://www.gnu.org/software/gdbm/"

    system_headers = ["gdbm.h"]
    system_libraries = ["libgdbm", "libgdbm_compat"]
    debian_packages = "libgdbm-dev libgdbm-compat-dev"
    redhat_packages = "gdbm-devel"
    redhat_repositories = ["crb"]
