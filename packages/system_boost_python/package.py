from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemBoostPython(SystemLibrary):
    """The operating system's Boost.Python for Python 2.7."""

    homepage = "https://www.boost.org/"

    system_headers = ["boost/python.hpp"]
    system_libraries = ["libboost_python27|libboost_python"]
    debian_packages = "libboost-python-dev"
    redhat_packages = "boost-devel boost-python"

    @property
    def library_name(self) -> str:
        """Since Boost 1.67 the name ends in Python's version."""
        return "boost_python27" if self._library(self.root, "libboost_python27") else "boost_python"
