import re
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

from spack_repo.abci.build_systems.detection import cxx_of
from spack_repo.abci.build_systems.results import require_files
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import compile_and_run, expect


class Gflags(ExplainedSources, Package):
    """Command-line flags for C++, built as ABCI built them for Caffe2."""

    homepage = "https://gflags.github.io/gflags/"
    url = "https://github.com/gflags/gflags/archive/v2.2.2.tar.gz"
    git = "https://github.com/gflags/gflags.git"
    license("BSD-3-Clause")

    libraries = [r"^libgflags\.so\.\d+\.\d+\.\d+$"]

    version("2.2.2", sha256="34af2f15cf7367513b352bdcd2493ab14ce43692d2dcd9dfc499492966c64dcf")
    # ABCI cloned the head, which was this commit throughout June 2018.
    version("2.2.1-20180107", commit="e292e0452fcfd5a8ae055b59052fc041cbab4abf")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("gmake", type="build")
    depends_on("system-cmake", type="build")

    @classmethod
    def determine_version(cls, library: str) -> Optional[str]:
        found = re.search(r"\.so\.([\d.]+)$", library)
        return found.group(1) if found else None

    def install(self, spec: Spec, prefix: Prefix) -> None:
        with working_dir("build", create=True):
            self["system-cmake"].command(
                "-DBUILD_SHARED_LIBS=ON",
                "-DCMAKE_CXX_FLAGS=-fPIC",
                f"-DCMAKE_INSTALL_PREFIX={prefix}",
                # Else it records itself in ~/.cmake, where other builds would find it.
                "-DREGISTER_INSTALL_PREFIX=OFF",
                "..",
            )
            make()
            make("install")
        require_files(self, ["lib*/libgflags.so"])

    def test_flag(self) -> None:
        """A program built against the library reads a number from its command line."""
        folder = self.libs.directories[0]
        flags = [f"-I{self.prefix.include}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lgflags"]
        expect(compile_and_run(self, cxx_of(self), "square.cc", *flags), "square=144")

    @property
    def libs(self) -> LibraryList:
        return find_libraries("libgflags", self.prefix, recursive=True)
