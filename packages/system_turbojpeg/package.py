from spack.package import *

from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import SystemLibrary


class SystemTurbojpeg(SystemLibrary):
    """The operating system's TurboJPEG, with which VirtualGL compresses pictures."""

    homepage = "https://libjpeg-turbo.org"

    system_headers = ["turbojpeg.h"]
    system_libraries = ["libturbojpeg"]
    debian_packages = "libturbojpeg0-dev"
    redhat_packages = "turbojpeg-devel"
    redhat_repositories = ["crb"]

    def test_round_trip(self) -> None:
        """a grey picture keeps its size and shade through JPEG"""
        flags = [f"-I{self.root.include}", f"-L{self.root.lib}", "-lturbojpeg"]
        expect(compile_and_run(self, "cc", "round_trip.c", *flags), "16x8 of shade 100")
