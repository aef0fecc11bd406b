from spack.package import *

from spack_repo.abci.build_systems.legacy import LegacyLibrary
from spack_repo.abci.build_systems.results import require_files
from spack_repo.abci.build_systems.sources import mirror_only


class LegacyBoost(LegacyLibrary):
    """Boost's headers and the libraries that Caffe links, with Boost.Python for Python 2.7."""

    homepage = "https://www.boost.org/"
    url = "https://archives.boost.io/release/1.67.0/source/boost_1_67_0.tar.bz2"
    license("BSL-1.0")

    version(
        "1.74.0-debian",
        url=mirror_only("boost1.74_1.74.0.orig.tar.xz"),
        sha256="2467be4af625b5ae4b3c93fc7af196a09eba39c11a7338cd9e8b356fa44d2f45",
    )
    # From the time of CUDA 9, whose nvcc must compile its headers.
    version(
        "1.67.0",
        url=url,
        sha256="2684c972994ee57fc5632e03bf044746f6eb45d4920c343937a465fd67a5adba",
        preferred=True,
    )

    variant("python", default=True, description="Build Boost.Python")

    depends_on("python@2.7", when="+python", type=("build", "link"))
    depends_on("system-bison", when="@1.74.0-debian", type="build")

    linked_by_test = ["boost_thread", "boost_filesystem", "boost_system"]
    printed_by_test = "extension=.prototxt"

    def install(self, spec: Spec, prefix: Prefix) -> None:
        parts = ["filesystem", "system", "thread"]
        settings = f"using gcc : : {spack_cxx} ;\n"
        if spec.satisfies("+python"):
            parts.append("python")
            python = spec["python"].prefix
            places = (python.bin.join("python2.7"), python.include.join("python2.7"), python.lib)
            settings += f"using python : 2.7 : {' : '.join(places)} ;\n"

        if spec.satisfies("@1.74.0-debian"):
            # Debian's archive leaves out the generated parser of b2.
            with working_dir("tools/build/src/engine"):
                Executable("bison")("-y", "-d", "-o", "jamgram.cpp", "jamgram.y")
        Executable("./bootstrap.sh")("--with-toolset=gcc", "--with-libraries=system")
        # This replaces what bootstrap.sh guessed from the build host.
        with open("project-config.jam", "w", encoding="utf-8") as file:
            file.write(settings)
        b2 = Executable("./b2")
        b2.add_default_arg("--ignore-site-config", "--user-config=", f"-j{make_jobs}")
        # Debian's archive keeps each library's headers apart; this gathers them in boost/.
        b2("-d0", "headers")
        options = ("--layout=system", "link=shared", "threading=multi", "variant=release")
        b2(*(f"--with-{part}" for part in parts), *options, "cxxflags=-std=c++11", "stage")
        install_tree("stage/lib", prefix.lib)
        install_tree("boost", prefix.include.boost, symlinks=False)
        if spec.satisfies("+python"):
            # b2 only warns when it cannot use the Python that it was given.
            require_files(self, ["lib/libboost_python27.so"])
