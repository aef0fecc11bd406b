import os
import re
from pathlib import Path
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.detection import linked_variants
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.results import (
    require_gpu_code,
    require_linked,
    wanted_libraries,
)
from spack_repo.abci.build_systems.sources import ExplainedSources, mirror_only
from spack_repo.abci.build_systems.standalone import expect
from spack_repo.abci.build_systems.wheels import add_to_python_path, run_test_script, site_packages


class Caffe(ExplainedSources, MakefilePackage, CudaCode):
    """The Caffe deep-learning framework, built from Makefile.config as on ABCI."""

    homepage = "https://caffe.berkeleyvision.org/"
    url = "https://github.com/BVLC/caffe/archive/1.0.tar.gz"
    git = "https://github.com/BVLC/caffe.git"
    license("BSD-2-Clause")

    executables = [r"^caffe(\.bin)?$"]

    version(
        "1.0.0-20180821-debian",
        url=mirror_only("caffe_1.0.0+git20180821.99bd997.orig.tar.gz"),
        sha256="e0eb3f06794f7402c77b7dec8e8480273ee1a1bb192e9122b621a69d4147ad0c",
    )
    # ABCI cloned the head, which was this commit from 8 June 2018 to the end of that month.
    version("1.0.0", commit="2a1c552b66f026c7508d390b526f2495ed3be594", preferred=True)

    variant("cuda", default=True, description="Run on GPUs")
    variant("cudnn", default=True, when="+cuda", description="Use cuDNN")
    variant("python", default=True, description="Build pycaffe")
    variant("opencv", default=True, description="Read images with OpenCV")
    variant("leveldb", default=True, description="Read LevelDB databases")
    variant("lmdb", default=True, description="Read LMDB databases")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("gflags")
    depends_on("glog")
    depends_on("legacy-boost")
    depends_on("legacy-protobuf", type=("build", "link"))
    depends_on("system-atlas")
    depends_on("system-hdf5")
    depends_on("legacy-opencv", when="+opencv")
    depends_on("legacy-leveldb", when="+leveldb")
    depends_on("system-lmdb", when="+lmdb")
    depends_on("cudnn", when="+cudnn")
    depends_on("legacy-boost~python", when="~python")
    with when("+python"):
        depends_on("python@2.7 +shared", type=("build", "link", "run"))
        depends_on("py-caffe-deps", type=("build", "run"))
        depends_on("legacy-boost+python")
    build_limits("caffe")

    #: Variant -> a library that libcaffe links only with it.
    variant_libraries = {
        "cuda": "libcudart",
        "cudnn": "libcudnn",
        "opencv": "libopencv_core",
        "leveldb": "libleveldb",
        "lmdb": "liblmdb",
    }

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        found = re.search(r"version (\d\S*)", Executable(exe)("--version", output=str, error=str))
        return found.group(1) if found else None

    @classmethod
    def determine_variants(cls, exes: list[str], version_str: str) -> str:
        prefix = os.path.dirname(os.path.dirname(exes[0]))
        pycaffe = os.path.exists(join_path(prefix, "python", "caffe", "_caffe.so"))
        linked = linked_variants(prefix, "libcaffe", cls.variant_libraries)
        return ("+python" if pycaffe else "~python") + linked

    def settings(self) -> dict[str, str]:
        """What replaces the values of Makefile.config.example."""
        spec = self.spec
        includes = self["system-hdf5"].include_folders
        libraries = [*self["system-hdf5"].library_folders, self["system-atlas"].link_folder(self)]
        chosen = {"BLAS": "atlas", "CPU_ONLY": "0" if spec.satisfies("+cuda") else "1"}
        # LevelDB's headers need it, and gcc 4.8.5 defaults to C++98.
        chosen["COMMON_FLAGS"] = "-std=c++11"
        for name in ("cudnn", "opencv", "leveldb", "lmdb"):
            chosen[f"USE_{name.upper()}"] = "1" if spec.satisfies(f"+{name}") else "0"
        if spec.satisfies("+cuda"):
            chosen["CUDA_DIR"] = spec["cuda"].prefix
            chosen["CUDA_ARCH"] = " ".join(self.gencode_flags)
        if spec.satisfies("+cudnn"):
            includes.append(spec["cudnn"].prefix.include)
        if spec.satisfies("+opencv"):
            chosen["OPENCV_VERSION"] = "3"
        if spec.satisfies("+python"):
            python = spec["python"].prefix
            numpy = join_path(site_packages(spec["py-caffe-deps"]), "numpy", "core", "include")
            chosen["PYTHON_INCLUDE"] = f"{python.include.join('python2.7')} {numpy}"
            chosen["PYTHON_LIB"] = python.lib
            chosen["PYTHON_LIBRARIES"] = "boost_python27 python2.7"
            includes.append("$(PYTHON_INCLUDE)")
            libraries.append("$(PYTHON_LIB)")
        return {**chosen, "INCLUDE_DIRS": " ".join(includes), "LIBRARY_DIRS": " ".join(libraries)}

    def edit(self, spec: Spec, prefix: Prefix) -> None:
        copy("Makefile.config.example", "Makefile.config")
        with open("Makefile.config", "a", encoding="utf-8") as config:
            config.writelines(f"\n{name} := {value}" for name, value in self.settings().items())
            config.write("\n")
        if any(flag.startswith("-O") for flag in spec.compiler_flags["cxxflags"]):
            replace_in("Makefile", "-DNDEBUG -O2", "-DNDEBUG")

    def build(self, spec: Spec, prefix: Prefix) -> None:
        make("all")

    def check(self) -> None:
        make("test")
        make("runtest")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        if spec.satisfies("+python"):
            make("pycaffe")
            if spec.satisfies("^legacy-protobuf@3.12:"):
                # This protoc writes an argument that pycaffe's protobuf 3.6 does not know.
                replace_in("python/caffe/proto/caffe_pb2.py", r",\s*create_key=[\w.]+", "")
            make("distribute")
            install_tree("distribute", prefix)
        else:
            # The target builds pycaffe too, unless told that it is up to date.
            make("distribute", "--assume-old=py")
            install_tree("distribute", prefix, ignore=lambda path: path.startswith("python"))
        mkdirp(prefix.bin)
        symlink("caffe.bin", prefix.bin.caffe)

    @run_after("install")
    def require_features(self) -> None:
        require_linked(self, "lib/libcaffe.so", wanted_libraries(self, self.variant_libraries))
        if self.spec.satisfies("+cuda"):
            require_gpu_code(self, "lib/libcaffe.so")
        if self.spec.satisfies("+python"):
            require_linked(self, "python/caffe/_caffe.so", ["libcaffe", "libboost_python27"])

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        if self.spec.satisfies("+python"):
            env.prepend_path("PYTHONPATH", self.prefix.python)
        for packages in self.spec.dependencies("py-caffe-deps"):
            add_to_python_path(env, packages)

    def _train(self, *options: str) -> None:
        for name in ("solver.prototxt", "line.prototxt"):
            copy(join_path(self.package_dir, "test", name), name)
        caffe = which("caffe", "caffe.bin", path=self.prefix.bin, required=True)
        log = caffe("train", "--solver=solver.prototxt", *options, output=str, error=str)
        losses = [float(loss) for loss in re.findall(r"Iteration \d+\b.*, loss = (\S+)", log)]
        print(f"losses: {losses}")
        # Half of (3 - 0) squared, before the first step.
        assert losses and losses[0] == 4.5 and losses[-1] < 1e-6, log

    def test_training_on_cpu(self) -> None:
        """Fit one neuron until the loss is gone."""
        self._train()

    def test_image_databases(self) -> None:
        """Read and resize an image into each kind of database, and compute its mean from there."""
        kinds = [kind for kind in ("leveldb", "lmdb") if self.spec.satisfies(f"+opencv +{kind}")]
        if not kinds:
            raise SkipTest("needs +opencv, and +leveldb or +lmdb")
        Path("grey.pgm").write_text("P2 2 2 255\n100 100 100 100\n", encoding="utf-8")
        Path("images.txt").write_text("grey.pgm 0\n", encoding="utf-8")
        convert, mean = (
            which(name, f"{name}.bin", path=self.prefix.bin, required=True)
            for name in ("convert_imageset", "compute_image_mean")
        )
        for kind in kinds:
            size = ("--resize_width=4", "--resize_height=4")
            convert(f"--backend={kind}", "--gray", *size, "./", "images.txt", kind)
            log = mean(f"--backend={kind}", kind, output=str, error=str)
            assert re.search(r"mean_value channel \[0\]: *100$", log, re.MULTILINE), log

    def test_training_on_gpu(self) -> None:
        """Fit one neuron on the first GPU."""
        if not self.spec.satisfies("+cuda"):
            raise SkipTest("needs +cuda")
        self.skip_without_gpu()
        self._train("--gpu=0")

    def test_pycaffe(self) -> None:
        """Run the net forward from Python."""
        if not self.spec.satisfies("+python"):
            raise SkipTest("needs +python")
        expect(run_test_script(self, "forward.py"), "loss=4.500")
