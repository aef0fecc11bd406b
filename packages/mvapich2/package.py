import re
from collections.abc import Sequence

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack_repo.abci.build_systems.cuda import CudaCode
from spack_repo.abci.build_systems.driver_stubs import loadable_stub_folder, stub_folder
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.mpi import MpiLibrary
from spack_repo.abci.build_systems.old_c import lenient_c_flags
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.results import require_linked
from spack_repo.abci.build_systems.sources import ExplainedSources, downloads, listed_version

#: The channel that each value of `fabrics` selects, as upstream's recipe names them.
DEVICES = {"mrail": "ch3:mrail", "nemesis": "ch3:nemesis", "psm": "ch3:psm", "sock": "ch3:sock"}
SIGNAL_NAME_USERS = (
    "src/mpid/ch3/channels/common/src/util/error_handling.c",
    "src/pm/mpirun/mpispawn.c",
)


class Mvapich2(ExplainedSources, MpiLibrary, AutotoolsPackage, CudaCode):
    """MVAPICH2, an MPI library for InfiniBand. With +cuda, programs that pass pointers to GPU
    memory must run with MV2_USE_CUDA=1."""

    homepage = "https://mvapich.cse.ohio-state.edu"
    license("BSD-3-Clause")

    executables = ["^mpiname$"]
    # configure leaves out a language whose compiler does not work.
    sanity_check_is_file = ["bin/mpicc", "bin/mpicxx", "bin/mpif90", "bin/mpiexec"]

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
    depends_on("system-perl", type="build")
    depends_on("system-shell-tools", type="build")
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

    def patch(self) -> None:
        if self.spec.satisfies("@:2.3.5"):
            # glibc 2.32 no longer declares this table of signal names.
            for source in SIGNAL_NAME_USERS:
                replace_in(source, r"\bsys_siglist\s*\[([^][]+)\]", r"strsignal(\1)")
        if self.spec.satisfies("@2.3.7"):
            # Freeing a communicator crashes at an attribute that has no key.
            replace_in(
                "src/mpi/attr/attrutil.c",
                r"^([ \t]*)(?=mpi_errno = MPIR_Call_attr_delete\( ?handle, p ?\);)",
                r"\1if (!p->keyval) {"
                r" MPIU_Handle_obj_free(&MPID_Attr_mem, p); p = new_p; continue; }\n\1",
            )

    def flag_handler(self, name: str, flags: list[str]) -> tuple[list[str], None, None]:
        return flags + (lenient_c_flags(self.spec) if name == "cflags" else []), None, None

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # configure stops when it sees these obsolete names.
        env.unset("F90")
        env.unset("F90FLAGS")
        if self.spec.satisfies("%fortran=gcc@10:"):
            for flags in ("FFLAGS", "FCFLAGS"):
                env.append_flags(flags, "-fallow-argument-mismatch")

    @run_before("configure", when="+cuda")
    def offer_driver_stub(self) -> None:
        """For a build host without the driver. It needs the stage, which Spack makes after
        setup_build_environment."""
        env = EnvironmentModifications()
        # Unlike -L, this leaves no RPATH to the stub.
        env.append_path("LIBRARY_PATH", stub_folder(self))
        # configure also runs the programs that it links.
        env.append_path("LD_LIBRARY_PATH", loadable_stub_folder(self))
        env.apply_modifications()

    def configure_args(self) -> list[str]:
        arguments = [f"--with-device={DEVICES[self.spec.variants['fabrics'].value]}"]
        # The bundled hwloc would use any OpenCL headers, such as CUDA's, and fails with new ones.
        arguments.append("--disable-opencl")
        if self.spec.satisfies("fabrics=mrail"):
            arguments.append("--with-rdma=gen2")
            if self.spec.satisfies("@2.3.5:"):
                # Else it opens libibverbs.so by that name, which only the development package has.
                arguments.append("--disable-ibv-dlopen")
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

    @run_after("install")
    def require_options(self) -> None:
        wanted = {"+cuda": "libcudart", "fabrics=mrail": "libibverbs"}
        libraries = [library for option, library in wanted.items() if self.spec.satisfies(option)]
        require_linked(self, "lib*/libmpi.so", libraries)
