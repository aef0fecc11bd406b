import os
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.detection import linked_variants
from spack_repo.abci.build_systems.driver_stubs import stub_folder
from spack_repo.abci.build_systems.headers import version_in_header
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.results import (
    require_files,
    require_gpu_code,
    require_linked,
    wanted_libraries,
)
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import compile_and_run, expect


class Mxnet(ExplainedSources, MakefilePackage, CudaCode):
    """The MXNet deep-learning framework, built with make as on ABCI."""

    homepage = "https://mxnet.apache.org/"
    git = "https://github.com/apache/mxnet.git"
    license("Apache-2.0")

    libraries = [r"^libmxnet\.so$"]

    # ABCI cloned the head, which moved several times a day. This is the release of June 2018.
    version("1.2.0", commit="297c64fd2ee404612aa3ecc880b940fb2538039c", submodules=True)

    variant("cuda", default=True, description="Run on GPUs")
    variant("cudnn", default=True, when="+cuda", description="Use cuDNN")
    variant("nccl", default=True, when="+cuda", description="Use NCCL")
    variant("opencv", default=True, description="Read images with OpenCV")
    variant("dist_kvstore", default=True, description="Build the distributed key-value store")
    variant("python", default=True, description="Install the bindings, for a Python with NumPy")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("system-atlas")
    depends_on("cudnn", when="+cudnn")
    depends_on("nccl@2", when="+nccl")
    depends_on("legacy-opencv", when="+opencv")
    depends_on("system-pkgconfig", when="+opencv", type="build")
    depends_on("legacy-protobuf", when="+dist_kvstore", type=("build", "link"))
    depends_on("system-zeromq", when="+dist_kvstore")
    build_limits("mxnet")

    #: Variant -> a library that libmxnet links only with it.
    variant_libraries = {
        "cuda": "libcudart",
        "cudnn": "libcudnn",
        "nccl": "libnccl",
        "opencv": "libopencv_core",
    }

    @classmethod
    def determine_version(cls, library: str) -> Optional[str]:
        macros = [f"MXNET_{part}" for part in ("MAJOR", "MINOR", "PATCH")]
        return version_in_header(library, ["mxnet/base.h"], macros)

    @classmethod
    def determine_variants(cls, libraries: list[str], version_str: str) -> str:
        return linked_variants(os.path.dirname(libraries[0]), "libmxnet", cls.variant_libraries)

    def edit(self, spec: Spec, prefix: Prefix) -> None:
        if spec.satisfies("+dist_kvstore"):
            # ps-lite downloads ZeroMQ and protobuf, unchecked, unless it finds these in deps/.
            zeromq, protobuf = self["system-zeromq"].root, spec["legacy-protobuf"].prefix
            mkdirp("deps/include", "deps/bin")
            symlink(join_path(zeromq, "include", "zmq.h"), "deps/include/zmq.h")
            symlink(join_path(protobuf, "include", "google"), "deps/include/google")
            symlink(join_path(protobuf, "bin", "protoc"), "deps/bin/protoc")

    @property
    def build_targets(self) -> list[str]:
        spec = self.spec
        search = [self["system-atlas"].link_folder(self)]
        # make/config.mk names plain gcc and g++.
        values = {"CC": spack_cc, "CXX": spack_cxx, "USE_BLAS": "atlas"}
        for name in ("cuda", "cudnn", "nccl", "opencv", "dist_kvstore"):
            values[f"USE_{name.upper()}"] = "1" if spec.satisfies(f"+{name}") else "0"
        # The Makefile would choose these by what the build host has.
        values.update(USE_GPERFTOOLS="0", USE_JEMALLOC="0")
        values["USE_F16C"] = "1" if "f16c" in spec.target else "0"
        if spec.satisfies("+cuda"):
            values["USE_CUDA_PATH"] = spec["cuda"].prefix
            values["CUDA_ARCH"] = " ".join(self.gencode_flags)
            # For -lcuda on a machine without a driver. It must not become a run-time path.
            search.append(stub_folder(self))
        if spec.satisfies("+nccl"):
            values["USE_NCCL_PATH"] = spec["nccl"].prefix
        if spec.satisfies("+dist_kvstore"):
            values["PS_LDFLAGS_A"] = "-lprotobuf -lzmq"
        values["ADD_LDFLAGS"] = " ".join(f"-L{folder}" for folder in search)
        return [f"{name}={value}" for name, value in values.items()]

    def check(self) -> None:
        """ABCI ran no tests, and `make test` only compiles them."""

    def install(self, spec: Spec, prefix: Prefix) -> None:
        # The Makefile has no such target. The bindings look for the library in ../../lib.
        for folder in ("lib", "include", "bin", *(["python"] if spec.satisfies("+python") else [])):
            if os.path.isdir(folder):
                install_tree(folder, join_path(prefix, folder), symlinks=False)
        for part in ("dlpack/include", "dmlc-core/include", "nnvm/include"):
            install_tree(join_path("3rdparty", part), prefix.include)
        install_tree("3rdparty/mshadow/mshadow", prefix.include.mshadow)
        if spec.satisfies("+dist_kvstore"):
            # tools/launch.py starts the distributed jobs, and finds the tracker at this place.
            install_tree("tools", prefix.tools)
            install_tree("3rdparty/dmlc-core/tracker", f"{prefix}/3rdparty/dmlc-core/tracker")

    @run_after("install")
    def require_features(self) -> None:
        wanted = wanted_libraries(self, {**self.variant_libraries, "dist_kvstore": "libzmq"})
        require_linked(self, "lib/libmxnet.so", wanted)
        if self.spec.satisfies("+cuda"):
            require_gpu_code(self, "lib/libmxnet.so")
        if self.spec.satisfies("+python"):
            require_files(self, ["python/mxnet/libinfo.py"])

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+python"):
            env.prepend_path("PYTHONPATH", self.prefix.python)

    def _multiply(self, device: int) -> None:
        folder = self.prefix.lib
        flags = [f"-I{self.prefix.include}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lmxnet"]
        printed = compile_and_run(self, "c++", "product.cc", f"-DDEVICE={device}", *flags)
        expect(printed, "product=19,22,43,50")

    def test_product_on_cpu(self) -> None:
        """Multiply two matrices through the C interface."""
        if self.spec.satisfies("+cuda"):
            self.skip_without_gpu()  # The library doesn't load without the driver's libcuda.
        self._multiply(1)

    def test_product_on_gpu(self) -> None:
        """Multiply two matrices on the first GPU."""
        if not self.spec.satisfies("+cuda"):
            raise SkipTest("needs +cuda")
        self.skip_without_gpu()
        self._multiply(2)
