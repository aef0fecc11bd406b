import re
from collections.abc import Sequence

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.mpi import MpiLibrary
from spack_repo.abci.build_systems.sources import ExplainedSources, downloads, listed_version

#: The channel that each value of `fabrics` selects, as upstream's recipe names them.
DEVICES = {"mrail": "ch3:mrail", "nemesis": "ch3:nemesis", "psm": "ch3:psm", "sock": "ch3:sock"}


class Mvapich2(ExplainedSources, MpiLibrary, AutotoolsPackage, CudaCode):
    """MVAPICH2, an MPI library for InfiniBand. With +cuda, programs that pass pointers to GPU
    memory must run with MV2_USE_CUDA=1."""

    homepage = "https://mvapich.cse.ohio-state.edu"
    license("BSD-3-Clause")

    executables = ["^mpiname$"]

    for row in downloads("mvapich2"):
        listed_version(row)
    build_limits("mvapich2")

    variant(
        "fabrics",
        default="mrail",
        values=tuple(DEVICES),
        description="The channel; mrail is InfiniBand through verbs",
    )
    variant(
        "threads",
        default="multiple",
        values=("multiple",),
        description="Highest thread level; named by upstream's recipes",
    )

    provides("mpi@:3.1")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build")
    depends_on("system-bison", type="build")
    depends_on("verbs", when="fabrics=mrail")

    requires("fabrics=mrail", when="+cuda", msg="only the mrail channel takes GPU memory")

    filter_compiler_wrappers("mpicc", "mpicxx", "mpif77", "mpif90", "mpifort", relative_root="bin")

    wrapped_compiler_variables = {
        "c": ("MPICH_CC",),
        "cxx": ("MPICH_CXX",),
        "fortran": ("MPICH_F77", "MPICH_FC"),
    }
    single_node_settings = {"MV2_ENABLE_AFFINITY": "0", "MV2_SMP_USE_CMA": "0"}
    gpu_buffer_settings = {"MV2_USE_CUDA": "1"}

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        found = re.search(r"^MVAPICH2 (\S+)", Executable(exe)("-a", output=str, error=str))
        return found[1] if found else None

    @classmethod
    def determine_variants(cls, exes: Sequence[str], release: str) -> str:
        report = Executable(exes[0])("-a", output=str, error=str)
        variants = ["+cuda" if re.search(r"--enable-cuda(?!=no)", report) else "~cuda"]
        variants += [f"fabrics={name}" for name, device in DEVICES.items() if device in report][:1]
        return " ".join(variants)

    @property
    def libs(self) -> LibraryList:
        names = ["libmpicxx", "libmpi"] if "cxx" in self.spec.last_query.extra_parameters else []
        return find_libraries(names or "libmpi", root=self.prefix, recursive=True)

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # configure stops when it sees these obsolete names.
        env.unset("F90")
        env.unset("F90FLAGS")
        if self.spec.satisfies("%fortran=gcc@10:"):
            for flags in ("FFLAGS", "FCFLAGS"):
                env.append_flags(flags, "-fallow-argument-mismatch")
        if self.spec.satisfies("+cuda"):
            # For a build machine without the driver. Unlike -L, this leaves no RPATH to the stub.
            env.append_path("LIBRARY_PATH", self.spec["cuda"].prefix.lib64.stubs)

    def configure_args(self) -> list[str]:
        arguments = [f"--with-device={DEVICES[self.spec.variants['fabrics'].value]}"]
        if self.spec.satisfies("fabrics=mrail"):
            arguments.append("--with-rdma=gen2")
            if (root := self["verbs"].root) != "/usr":
                arguments.append(f"--with-ibverbs={root}")
        if self.spec.satisfies("+cuda"):
            arguments += ["--enable-cuda", f"--with-cuda={self.spec['cuda'].prefix}"]
        return arguments

    @property
    def build_targets(self) -> list[str]:
        if not self.spec.satisfies("+cuda"):
            return []
        # The Makefiles' own options, which name no GPU, and then the GPUs.
        options = ["-cuda -maxrregcount 32", f"-ccbin {self['cxx'].cxx}", *self.gencode_flags]
        return [f"NVCFLAGS={' '.join(options)}"]

    def check(self) -> None:
        make("check", *self.build_targets)
