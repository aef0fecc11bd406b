from spack.package import *

from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import SystemLibrary


class SystemFreeimage(SystemLibrary):
    """The operating system's FreeImage, with which the CUDA samples read pictures."""

    homepage = "https://freeimage.sourceforge.io"

    system_headers = ["FreeImage.h"]
    system_libraries = ["libfreeimage"]
    debian_packages = "libfreeimage-dev"
    redhat_packages = "freeimage-devel"
    redhat_repositories = ["crb", "epel"]

    def test_invert(self) -> None:
        """inverting a grey pixel of 55 gives 200"""
        flags = [f"-I{self.root.include}", f"-L{self.root.lib}", "-lfreeimage"]
        expect(compile_and_run(self, "cc", "invert.c", *flags), "pixel 200")
