import os
import re
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

from spack_repo.abci.build_systems.detection import cxx_of
from spack_repo.abci.build_systems.results import require_linked
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import compile_and_run, expect


class Glog(ExplainedSources, Package):
    """Logging for C++, built as ABCI built it for Caffe2."""

    homepage = "https://github.com/google/glog"
    url = "https://github.com/google/glog/archive/v0.6.0.tar.gz"
    git = "https://github.com/google/glog.git"
    license("BSD-3-Clause")

    libraries = [r"^libglog\.so$"]

    version("0.6.0", sha256="8a83bf982f37bb70825df71a9709fa90ea9f4447fb3c099e1d720a439d88bad6")
    version("0.4.0", sha256="f28359aeba12f30d73d9e4711ef356dc842886968112162bc73002645139c39c")
    # ABCI cloned the head, which was this commit on the day of its Caffe2.
    version("0.3.5-20180621", commit="c72907c4a813fa724430f8692706cb639acdb756")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("gmake", type="build")
    depends_on("system-autotools", type="build", when="@:0.4")
    depends_on("system-cmake", type="build", when="@0.5:")
    depends_on("gflags")

    @classmethod
    def determine_version(cls, library: str) -> Optional[str]:
        # Before 0.5 the library's own number was always 0.0.0.
        description = join_path(os.path.dirname(library), "pkgconfig", "libglog.pc")
        if not os.path.exists(description):
            return None
        with open(description, encoding="utf-8", errors="replace") as lines:
            found = re.search(r"^Version: *(\S+)", lines.read(), re.MULTILINE)
        return found.group(1) if found else None

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        gflags = self.spec["gflags"].prefix
        env.set("CXXFLAGS", f"-fPIC -I{gflags.include}")
        env.set("LDFLAGS", f"-L{gflags.lib}")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        if spec.satisfies("@:0.4"):
            Executable("sh")("autogen.sh")
            Executable("./configure")(f"--prefix={prefix}")
        else:
            self["system-cmake"].command(
                "-DBUILD_SHARED_LIBS=ON",
                "-DBUILD_TESTING=OFF",
                "-DWITH_UNWIND=OFF",
                "-DCMAKE_INSTALL_LIBDIR=lib",
                f"-DCMAKE_INSTALL_PREFIX={prefix}",
                ".",
            )
        make()
        make("install")
        # Both build systems go on without gflags when they cannot use it.
        require_linked(self, "lib*/libglog.so", ["libgflags"])

    @property
    def libs(self) -> LibraryList:
        return find_libraries("libglog", self.prefix, recursive=True)

    def test_log(self) -> None:
        """A program built against the library logs a sum."""
        flags = []
        for library in (self, self["gflags"]):
            folder = library.libs.directories[0]
            flags += [f"-I{library.prefix.include}", f"-L{folder}", f"-Wl,-rpath,{folder}"]
        printed = compile_and_run(self, cxx_of(self), "log.cc", *flags, "-lglog", "-lgflags")
        expect(printed, "WARNING sum=5050")
