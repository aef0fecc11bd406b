"""C++ libraries that the 2018 frameworks need and today's distributions cannot supply.

A distribution's copy is too new for those frameworks, or has the C++ ABI of gcc 5 and later, which
gcc 4.8.5 cannot link. The recipes are named legacy-*, so that they hide none of upstream's.
"""

from collections.abc import Mapping, Sequence
from typing import Union

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

from .detection import cxx_of
from .sources import ExplainedSources
from .standalone import compile_and_run, expect


class LegacyLibrary(ExplainedSources, Package):
    """Shared libraries in lib/, which test/use.cc must be able to use before the install ends."""

    #: The libraries that test/use.cc links, and the line that it prints.
    linked_by_test: Sequence[str]
    printed_by_test: str

    depends_on("c", type="build")
    depends_on("cxx", type="build")

    @run_after("install")
    def require_working_libraries(self) -> None:
        with working_dir(join_path(self.stage.path, "use"), create=True):
            self.test_use()

    def further_test_arguments(self) -> list[str]:
        return []

    def test_use(self) -> None:
        """A program built against the libraries computes a known result."""
        prefix = self.prefix
        flags = ["-std=c++11", "-pthread", f"-I{prefix.include}", *self.further_test_arguments()]
        flags += [f"-L{prefix.lib}", f"-Wl,-rpath,{prefix.lib}"]
        flags += [f"-l{name}" for name in self.linked_by_test]
        expect(compile_and_run(self, cxx_of(self), "use.cc", *flags), self.printed_by_test)


class LegacyCMakeLibrary(LegacyLibrary):
    """One that the system's CMake builds."""

    #: The directory of the top CMakeLists.txt, in the source.
    cmake_directory = "."
    cmake_settings: Mapping[str, Union[bool, str]] = {}

    depends_on("gmake", type="build")
    depends_on("system-cmake", type="build")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        settings = {
            "BUILD_SHARED_LIBS": True,
            "CMAKE_BUILD_TYPE": "Release",
            "CMAKE_INSTALL_LIBDIR": "lib",
            "CMAKE_INSTALL_PREFIX": prefix,
            **self.cmake_settings,
        }
        source = join_path(self.stage.source_path, self.cmake_directory)
        with working_dir("spack-build", create=True):
            self["system-cmake"].command(*(f"-D{k}={v}" for k, v in settings.items()), source)
            make()
            make("install")
