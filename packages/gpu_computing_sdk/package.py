import os
import posixpath
from collections.abc import Sequence

from spack.package import *

from spack_repo.abci.build_systems.cuda import host_compiler_limits
from spack_repo.abci.build_systems.samples import (
    SampleTree,
    Setting,
    compiler,
    find_installation,
    fixed,
    programs_variant,
    set_makefiles,
)
from spack_repo.abci.build_systems.sources import ExplainedSources, supplied_version


class GpuComputingSdk(ExplainedSources, SampleTree):
    """NVIDIA's samples and their helper libraries, a download of its own up to CUDA 4.2."""

    homepage = "https://developer.nvidia.com/cuda-toolkit-42-archive"
    license("LicenseRef-NVIDIA-CUDA-EULA")
    redistribute(source=False, binary=False)

    supplied_version(
        "gpu-computing-sdk",
        "4.2.9",
        url="https://developer.download.nvidia.com/compute/cuda/4_2/rel/sdk/gpucomputingsdk_4.2.9_linux.run",
        expand=False,
    )

    programs_variant("deviceQuery,oceanFFT")

    depends_on("cuda@4.2", type=("build", "link", "run"))
    # Not optional: every sample links a helper library, and those are built together with GL's.
    depends_on("system-opengl")
    depends_on("system-perl-modules", type="build")
    host_compiler_limits(when="@4.2")

    @classmethod
    def determine_spec_details(cls, prefix: str, exes: Sequence[str]) -> list[Spec]:
        return [
            Spec.from_detection("gpu-computing-sdk@=4.2.9", external_path=str(root))
            for root, series in filter(None, map(find_installation, exes))
            if series == "4.2"
        ]

    @property
    def makefile_settings(self) -> dict[str, Setting]:
        gcc, gxx = self["c"].cc, self["cxx"].cxx
        return {
            "CUDA_INSTALL_PATH": fixed(self.spec["cuda"].prefix),
            # This nvcc takes only a folder, and runs the gcc in it.
            "NVCC": lambda shipped: f"{shipped.rstrip()} --compiler-bindir={self.prefix.compilers}",
            "CC": compiler("gcc", gcc),
            "CXX": compiler("g++", gxx),
            "LINK": compiler("g++", gxx),
        }

    def make_samples(self, tree: str, names: list[str], make: Executable) -> None:
        for helpers in ("C/common", "shared"):
            make("-C", join_path(tree, helpers))
        # OpenCL and CUDALibraries have samples of the same names.
        super().make_samples(join_path(tree, "C", "src"), names, make)

    def install(self, spec: Spec, prefix: Prefix) -> None:
        runfile = join_path(self.stage.source_path, posixpath.basename(self.fetcher.url))
        which("sh", required=True)(
            *(runfile, "--nox11", "--"),
            *(f"--prefix={prefix.samples}", f"--cudaprefix={spec['cuda'].prefix}"),
            input=os.devnull,
            extra_env={"TMPDIR": self.stage.path, "PERL5LIB": "."},
        )
        mkdirp(prefix.compilers)
        os.symlink(self["c"].cc, prefix.compilers.gcc)
        os.symlink(self["cxx"].cxx, join_path(prefix.compilers, "g++"))
        set_makefiles(prefix.samples, self.makefile_settings)
        tree = self.working_copy(join_path(self.stage.path, "build"))
        # The Makefiles do not say which libraries a sample needs first.
        if spec.satisfies("programs=all"):
            make("-C", join_path(tree, "C"), parallel=False)
        else:
            self.make_samples(tree, self.programs, make)
        self.install_programs(tree, self.programs or ["deviceQuery"])
