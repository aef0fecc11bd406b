import glob

from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemHdf5(SystemLibrary):
    """The operating system's serial HDF5."""

    homepage = "https://www.hdfgroup.org/"

    system_headers = ["hdf5_hl.h|hdf5/serial/hdf5_hl.h"]
    debian_packages = "libhdf5-dev"
    redhat_packages = "hdf5-devel"
    redhat_repositories = ["crb", "epel"]

    @property
    def include_folders(self) -> list[str]:
        """Debian keeps the serial build in folders of its own; others need no option."""
        return glob.glob(f"{self.root}/include/hdf5/serial")

    @property
    def library_folders(self) -> list[str]:
        return glob.glob(f"{self.root}/lib/*/hdf5/serial")
