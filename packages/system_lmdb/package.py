from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemLmdb(SystemLibrary):
    """The operating system's LMDB."""

    homepage = "https://www.symas.com/mdb"

    system_headers = ["lmdb.h"]
    system_libraries = ["liblmdb"]
    debian_packages = "liblmdb-dev"
    redhat_packages = "lmdb-devel"
    redhat_repositories = ["crb"]
