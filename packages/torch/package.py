import os
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.generic import Package

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.detection import dated_commit
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in, use_empty_home
from spack_repo.abci.build_systems.results import require_files, require_gpu_code, require_linked
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import expect


class Torch(ExplainedSources, Package, CudaCode):
    """Torch7 on Lua 5.1, with an OpenBLAS of its own, as on ABCI."""

    homepage = "http://torch.ch/"
    git = "https://github.com/torch/distro.git"
    license("BSD-3-Clause")

    executables = ["^th$"]

    version("20180621_0219027", commit="0219027e6c4644a0ba5c5bf137c989a0a8c9e01b", submodules=True)

    # ABCI cloned the head, which was this commit on the day in the names of its build logs.
    openblas_commit = "a399d004257b2f43e8211341f924f3a73171b98c"
    resource(
        name="openblas",
        git="https://github.com/OpenMathLib/OpenBLAS.git",
        commit=openblas_commit,
        placement="OpenBLAS",
    )

    variant("cuda", default=True, description="Build cutorch and cunn")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build")
    depends_on("gmake", type="build")
    depends_on("system-cmake", type="build")
    depends_on("system-perl", type="build")
    depends_on("system-which", type="build")
    # LuaRocks refuses to be built without a program for downloads. The build downloads nothing.
    depends_on("system-wget", type="build")
    depends_on("system-jpeg")
    depends_on("system-png")
    depends_on("system-readline")

    requires("target=x86_64:", msg="its OpenBLAS is built for HASWELL")
    build_limits("torch")

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        # Torch has no releases, so anything but a dated folder is plain Torch 7.
        activate = join_path(os.path.dirname(exe), "torch-activate")
        return (dated_commit(exe) or "7") if os.path.exists(activate) else None

    @classmethod
    def determine_variants(cls, exes: list[str], version_str: str) -> str:
        cutorch = join_path(os.path.dirname(exes[0]), "..", "lib", "libTHC.so")
        return "+cuda" if os.path.exists(cutorch) else "~cuda"

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # LuaRocks would count the rocks in the builder's ~/.luarocks as installed.
        use_empty_home(env, self)
        env.prepend_path("LD_LIBRARY_PATH", self.prefix.openblas.lib)
        # install.sh sets CMAKE_PREFIX_PATH itself, but keeps this one.
        env.prepend_path("CMAKE_LIBRARY_PATH", self.prefix.openblas.lib)
        if self.spec.satisfies("+cuda"):
            env.set("TORCH_NVCC_FLAGS", "-D__CUDA_NO_HALF_OPERATORS__")
            # Else cutorch builds for the GPUs of the machine that compiles it.
            env.set("TORCH_CUDA_ARCH_LIST", " ".join(self.cuda_capabilities) + "+PTX")
            env.prepend_path("PATH", self.spec["cuda"].prefix.bin)

    def patch(self) -> None:
        # Spack has fetched the submodules, and the source has no repository to update them from.
        replace_in("install.sh", r"^git submodule update.*", "")
        # These two need Qt 4, which no current distribution has.
        replace_in("install.sh", r"^cd \S+/(qtlua|qttorch) .*", "")
        # The script goes on when one of its last rocks fails.
        replace_in("install.sh", r"^(\s*cd .*/luarocks make [^|\n]*)$", r"\1 || exit 1")
        if self.spec.satisfies("~cuda"):
            replace_in("install.sh", r'\[ -x "\$path_to_nvcc" \]', "false")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        with working_dir("OpenBLAS"):
            # Without NUM_THREADS it never uses more cores than the build host has.
            make("TARGET=HASWELL", "NO_AFFINITY=1", "USE_OPENMP=1", "NUM_THREADS=128")
            make("install", f"PREFIX={prefix.openblas}", parallel=False)
        # -s: ask nothing, and leave the builder's shell profile alone.
        Executable("./install.sh")("-s", extra_env={"TORCH_LUA_VERSION": "LUA51", "PREFIX": prefix})

    @run_after("install")
    def require_features(self) -> None:
        # Torch falls back to its own slow loops without a BLAS, and to no images without these.
        require_linked(self, "lib/libTH.so", ["libopenblas"])
        require_files(self, ["bin/th", "lib/lua/5.1/libjpeg.so", "lib/lua/5.1/lib*png.so"])
        if self.spec.satisfies("+cuda"):
            require_gpu_code(self, "lib/libTHC.so")
            require_files(self, [f"share/lua/5.1/{rock}/init.lua" for rock in ("cunn", "cudnn")])

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        prefix = self.prefix
        env.prepend_path("LD_LIBRARY_PATH", prefix.openblas.lib)
        env.prepend_path("LD_LIBRARY_PATH", prefix.lib)
        # The closing ";;" keeps Lua's default path, and with it the current folder.
        env.set("LUA_PATH", f"{prefix}/share/lua/5.1/?.lua;{prefix}/share/lua/5.1/?/init.lua;;")
        env.set("LUA_CPATH", f"{prefix}/lib/lua/5.1/?.so;{prefix}/lib/?.so;;")

    def _multiply(self, device: str) -> None:
        script = join_path(self.package_dir, "test", "product.lua")
        printed = Executable(self.prefix.bin.th)(script, device, output=str)
        expect(printed, "product=19,22,43,50")

    def test_product_on_cpu(self) -> None:
        """Multiply two matrices."""
        self._multiply("cpu")

    def test_product_on_gpu(self) -> None:
        """Multiply two matrices on the first GPU."""
        if not self.spec.satisfies("+cuda"):
            raise SkipTest("needs +cuda")
        self.skip_without_gpu()
        self._multiply("gpu")
