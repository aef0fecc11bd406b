import os
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.detection import dated_commit, linked_variants
from spack_repo.abci.build_systems.headers import version_in_header
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.results import (
    require_files,
    require_gpu_code,
    require_linked,
    wanted_libraries,
)
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import expect
from spack_repo.abci.build_systems.wheels import add_to_python_path, run_test_script


class Caffe2(ExplainedSources, Package, CudaCode):
    """The Caffe2 deep-learning framework, from PyTorch's repository as on ABCI."""

    homepage = "https://caffe2.ai/"
    git = "https://github.com/pytorch/pytorch.git"
    license("BSD-3-Clause")

    libraries = [r"^libcaffe2\.so$"]

    version(
        "20180621_fd32cc6",
        commit="fd32cc61184c2fbed10cf38c2e433059ffe68604",
        submodules=True,
        # Its repository is gone, and the build leaves it out by default.
        submodules_delete=["third_party/nervanagpu"],
    )

    variant("cuda", default=True, description="Run on GPUs, with cuDNN")
    variant("nccl", default=True, when="+cuda", description="Use NCCL")
    variant("opencv", default=True, description="Read images with OpenCV")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("gmake", type="build")
    depends_on("system-cmake", type="build")
    depends_on("python@3.6 +shared", type=("build", "link", "run"))
    depends_on("py-caffe2-deps", type=("build", "run"))
    depends_on("gflags")
    depends_on("glog")
    depends_on("legacy-leveldb")
    depends_on("system-lmdb")
    depends_on("cudnn", when="+cuda")
    depends_on("nccl@2", when="+nccl")
    depends_on("legacy-opencv", when="+opencv")
    build_limits("caffe2")

    #: CMake would take these from the build host, where they are too new or for another compiler.
    not_from_the_host = {
        "USE_MPI": "OFF",
        "USE_NUMA": "OFF",
        "CMAKE_DISABLE_FIND_PACKAGE_Eigen3": "ON",
        "CMAKE_DISABLE_FIND_PACKAGE_pybind11": "ON",
        "CMAKE_DISABLE_FIND_PACKAGE_CUB": "ON",
    }

    @classmethod
    def determine_version(cls, library: str) -> Optional[str]:
        if dated := dated_commit(library):
            return dated
        macros = [f"CAFFE2_VERSION_{part}" for part in ("MAJOR", "MINOR", "PATCH")]
        return version_in_header(library, ["caffe2/core/macros.h"], macros)

    @classmethod
    def determine_variants(cls, libraries: list[str], version_str: str) -> str:
        folder = os.path.dirname(libraries[0])
        gpu = linked_variants(folder, "libcaffe2_gpu", {"cuda": "libcudart", "nccl": "libnccl"})
        return linked_variants(folder, "libcaffe2", {"opencv": "libopencv_core"}) + (gpu or "~cuda")

    def _nccl_locations(self) -> dict[str, str]:
        nccl = self.spec["nccl"]
        return {
            "NCCL_INCLUDE_DIR": nccl.prefix.include,
            "NCCL_LIBRARY": nccl.prefix.lib.join(f"libnccl.so.{nccl.version.up_to(3)}"),
        }

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+cuda"):
            cudnn = self.spec["cudnn"]
            env.set("CUDNN_INCLUDE_DIR", cudnn.prefix.include)
            env.set("CUDNN_LIBRARY", f"{cudnn.prefix.lib64}/libcudnn.so.{cudnn.version.up_to(3)}")
            env.set("TORCH_CUDA_ARCH_LIST", " ".join(self.cuda_capabilities) + "+PTX")
        if self.spec.satisfies("+nccl"):
            for name, value in self._nccl_locations().items():
                env.set(name, value)

    def cmake_args(self) -> list[str]:
        spec = self.spec
        python = spec["python"].prefix
        values = {
            "PYTHON_INCLUDE_DIR": python.include.join("python3.6m"),
            "PYTHON_EXECUTABLE": python.bin.python3,
            "PYTHON_LIBRARY": python.lib,
            **(self._nccl_locations() if spec.satisfies("+nccl") else {"USE_NCCL": "OFF"}),
            **({} if spec.satisfies("+cuda") else {"USE_CUDA": "OFF"}),
            "USE_OPENCV": "ON" if spec.satisfies("+opencv") else "OFF",
            "CMAKE_INSTALL_PREFIX": self.prefix,
            **self.not_from_the_host,
        }
        if spec.satisfies("+cuda"):
            values["CUDA_TOOLKIT_ROOT_DIR"] = spec["cuda"].prefix
        if spec.satisfies("+nccl"):
            values["USE_SYSTEM_NCCL"] = "ON"
        return [f"-D{name}={value}" for name, value in values.items()]

    def install(self, spec: Spec, prefix: Prefix) -> None:
        with working_dir("build", create=True):
            self["system-cmake"].command(*self.cmake_args(), "..")
            make("install")

    @run_after("install")
    def require_features(self) -> None:
        # CMake only warns about each of these when it cannot find it.
        wanted = wanted_libraries(self, {"opencv": "libopencv_core"})
        require_linked(self, "lib*/libcaffe2.so", ["libglog", "libleveldb", "liblmdb", *wanted])
        bindings = "lib*/python3.6/site-packages/caffe2/python/caffe2_pybind11_state"
        require_files(self, [f"{bindings}.*so"])
        if self.spec.satisfies("+cuda"):
            wanted = wanted_libraries(self, {"nccl": "libnccl"})
            require_linked(self, "lib*/libcaffe2_gpu.so", ["libcudnn", *wanted])
            require_gpu_code(self, "lib*/libcaffe2_gpu.so")
            require_files(self, [f"{bindings}_gpu.*so"])

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        # On ABCI they shared one prefix, and so one module.
        for part in (*self.spec.dependencies("py-caffe2-deps"), self.spec):
            add_to_python_path(env, part)

    def test_product_on_cpu(self) -> None:
        """Multiply two matrices."""
        expect(run_test_script(self, "product.py", "cpu"), "product=19,22,43,50")

    def test_product_on_gpu(self) -> None:
        """Multiply two matrices on the first GPU."""
        if not self.spec.satisfies("+cuda"):
            raise SkipTest("needs +cuda")
        self.skip_without_gpu()
        expect(run_test_script(self, "product.py", "gpu"), "product=19,22,43,50")
