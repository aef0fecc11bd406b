import os
from collections.abc import Sequence

from spack.package import *
from spack_repo.builtin.build_systems.makefile import MakefilePackage

from spack_repo.abci.build_systems import project
from spack_repo.abci.build_systems.cuda import CudaCode, archs_in
from spack_repo.abci.build_systems.errors import NotAsRequested
from spack_repo.abci.build_systems.headers import version_in_header
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.repacks import Repack, Repacked, declare_repacks
from spack_repo.abci.build_systems.sources import ExplainedSources, downloads, listed_version
from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import is_system_prefix

#: Releases that NVIDIA published only as binaries, each for one CUDA series.
BINARIES = {row["version"]: row["cuda"] for row in downloads("nccl") if "cuda" in row}


class Nccl(ExplainedSources, Repacked, MakefilePackage, CudaCode):
    """NVIDIA's library of collective operations between GPUs."""

    homepage = "https://github.com/NVIDIA/nccl"
    license("BSD-3-Clause", when="@:1,2.3:")

    libraries = [r"^libnccl\.so"]

    for row in downloads("nccl"):
        listed_version(row)
    for release, series in BINARIES.items():
        depends_on(f"cuda@{series}", when=f"@={release}")
        redistribute(source=False, binary=False, when=f"@={release}")
    for row in project.rows("nccl"):
        depends_on(f"cuda@{','.join(row['cuda'])}", when=f"@{row['first']}:{row.get('last', '')}")

    repacks = [
        Repack(
            "2.28.9-1",
            "pypi",
            [
                "nvidia_nccl_cu12-2.28.9-py3-none-manylinux_2_18_x86_64.whl"
                "#sha256=485776daa8447da5da39681af455aa3b2c2586ddcf4af8772495e7c532c7e5ab",
            ],
            only="^cuda@12",
        ),
        Repack(
            "2.28.9-1",
            "pypi",
            [
                "nvidia_nccl_cu13-2.28.9-py3-none-manylinux_2_18_x86_64.whl"
                "#sha256=e4553a30f34195f3fa1da02a6da3d6337d28f2003943aa0a3d247bbc25fefc42",
            ],
            only="^cuda@13",
        ),
    ]
    declare_repacks(repacks)

    variant("cuda", default=True, description="Always on")
    variant(
        "fabrics",
        default="auto",
        values=("auto",),
        description="NCCL loads the system's verbs library when it runs",
    )
    conflicts("~cuda", msg="NCCL needs CUDA")

    # Between 1 and 2.3, NVIDIA published no source.
    for compiled in ("@:1,2.3:2.28.8,2.28.10:", "@2.28.9 origin=upstream"):
        depends_on("c", type="build", when=compiled)
        depends_on("cxx", type="build", when=compiled)
        with when(compiled):
            depends_on("system-which", type="build", when="@2:")
            # It generates its kernels.
            depends_on("system-python3", type="build", when="@2.19:")
    build_limits("nccl")

    sanity_check_is_file = ["include/nccl.h", "lib/libnccl.so"]

    @classmethod
    def determine_version(cls, library: str) -> Optional[str]:
        release = version_in_header(library, ["nccl.h"], ["NCCL_MAJOR", "NCCL_MINOR", "NCCL_PATCH"])
        known = [str(each) for each in cls.versions if str(each).startswith(f"{release}-")]
        return max(known, default=release)

    @classmethod
    def determine_variants(cls, libraries: Sequence[str], release: str) -> str:
        archs = archs_in(libraries[0])
        return f"+cuda cuda_arch={','.join(archs)}" if archs else "+cuda"

    def patch(self) -> None:
        if self.spec.satisfies("@:2.27.5 %cxx=gcc@14:"):
            # As C++11, nvcc cannot read the standard headers of gcc 14.3.
            replace_in("makefiles/common.mk", r"-std=c\+\+11\b", "-std=c++14")

    @property
    def _options(self) -> list[str]:
        return [
            f"CUDA_HOME={self.spec['cuda'].prefix}",
            f"NVCC_GENCODE={' '.join(self.gencode_flags)}",
        ]

    def build(self, spec: Spec, prefix: Prefix) -> None:
        if str(self.version) not in BINARIES and not spec.satisfies("origin=pypi"):
            # In 1.x, `test` builds the library and its test programs, and runs nothing.
            make(*self._options, "test" if spec.satisfies("@:1") else "src.build")

    def install(self, spec: Spec, prefix: Prefix) -> None:
        if spec.satisfies("origin=pypi"):
            self.install_wheels()
        elif str(self.version) in BINARIES:
            install_tree(".", prefix)
        else:
            make(*self._options, f"PREFIX={prefix}", "install")

    @run_after("install")
    def require_release_and_gpus(self) -> None:
        library = self.prefix.lib.join("libnccl.so")
        found = self.determine_version(library) or "of no known release"
        if found.partition("-")[0] != str(self.version.up_to(3)):
            raise NotAsRequested(f"The installed library is NCCL {found}, not {self.version}.")
        archs = archs_in(library)
        if archs and (missing := sorted(set(self.cuda_archs) - {"none", *archs})):
            raise NotAsRequested(
                f"The library has no code for cuda_arch={','.join(missing)},"
                f" only for {','.join(archs)}."
            )

    def setup_dependent_build_environment(
        self, env: EnvironmentModifications, dependent_spec: Spec
    ) -> None:
        env.set("NCCL_HOME", self.prefix)

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.set("NCCL_HOME", self.prefix)
        if not is_system_prefix(self.prefix):
            env.prepend_path("LD_LIBRARY_PATH", self.prefix.lib)
            env.prepend_path("LIBRARY_PATH", self.prefix.lib)
            env.prepend_path("CPATH", self.prefix.include)

    def _run(self, *flags: str) -> str:
        if not self.spec.dependencies("cuda"):
            raise SkipTest("needs the toolkit that this NCCL was built with")
        folder = os.fspath(self.prefix.lib)
        own = [f"-I{self.prefix.include}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lnccl"]
        return compile_and_run(self, "cc", "reduce.c", *flags, *own, *self["cuda"].runtime_flags)

    def test_version(self) -> None:
        """a program links the library and reads this release's number"""
        expect(self._run(), f"NCCL {self.version.up_to(3)}")

    def test_all_reduce(self) -> None:
        """an all-reduce on one GPU returns the numbers it was given"""
        self.skip_without_gpu()
        expect(self._run("-DON_GPU"), "sum 6")
