import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack_repo.abci.build_systems.cuda import cuda_arch_variant
from spack_repo.abci.build_systems.driver_stubs import stub_folder
from spack_repo.abci.build_systems.errors import NotAsRequested
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.mpi import MpiLibrary
from spack_repo.abci.build_systems.old_c import lenient_c_flags
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.sources import ExplainedSources, mirror_only
from spack_repo.abci.build_systems.variants import fixed_variant

#: How `ompi_info --parsable` or `prte_info` shows that a build has each option.
EVIDENCE = {
    "+cuda": r"mpi_built_with_cuda_support:value:true",
    "+fortran": r"^bindings:(mpif\.h|f77):\"?yes",
    "+romio": r"^mca:io:romio",
    "+thread_multiple": r"MPI_THREAD_MULTIPLE: yes",
    "fabrics=ucx": r"^mca:pml:ucx:",
    "fabrics=verbs": r"^mca:btl:openib:",
    "schedulers=sge": r"(^mca:ras:|MCA ras: )gridengine\b",
    "schedulers=slurm": r"(^mca:ras:|MCA ras: )slurm\b",
    # Reading PBS's node file needs no library; starting ranks through it does.
    "schedulers=tm": r"(^mca:plm:|MCA plm: )tm\b",
}


def options_of(bin_folder: str) -> list[str]:
    """The keys of EVIDENCE that hold for an installation."""
    report = Executable(join_path(bin_folder, "ompi_info"))(
        "--parsable", "--all", output=str, error=os.devnull
    )
    # From 5.0 on the schedulers are PRRTE's, whose program has no --parsable.
    if prte_info := which("prte_info", path=[bin_folder]):
        report += prte_info(output=str, error=os.devnull)
    return [name for name, pattern in EVIDENCE.items() if re.search(pattern, report, re.MULTILINE)]


class Openmpi(ExplainedSources, MpiLibrary, AutotoolsPackage):
    """Open MPI, with its own copies of hwloc, libevent and PMIx.

    Schedulers, fabrics and CUDA are switched on or off by name, so that configure stops when one
    that was asked for is absent.
    """

    homepage = "https://www.open-mpi.org"
    url = "https://download.open-mpi.org/release/open-mpi/v4.1/openmpi-4.1.8.tar.bz2"
    license("BSD-3-Clause-Open-MPI")

    executables = ["^ompi_info$"]

    version("5.0.11", sha256="e668a3c4acd50c41dc204c8a6dd98a611e0f26af89cf677577fa9be8a2698003")
    version("5.0.10", sha256="0acecc4fc218e5debdbcb8a41d182c6b0f1d29393015ed763b2a91d5d7374cc6")
    # Debian's repacks are for machines that reach a Debian mirror and not upstream.
    version(
        "5.0.7-debian",
        sha256="97f10c04e9b9a1771db3fd005009e4c07afa3ce739f940e41eb0fc7397cb9473",
        url=mirror_only("openmpi_5.0.7.orig.tar.xz"),
    )
    version("4.1.8", sha256="466f68e3132a1dc02710cc2011fafced8336d98359fa2dae4dddcfd5719f12a9")
    version(
        "4.1.4-debian",
        sha256="ddaee7dbdb01eb4fab1fda5b5e03e8bbff026711806c095c1f39bb410f99f263",
        url=mirror_only("openmpi_4.1.4.orig.tar.xz"),
    )
    version("3.1.0", sha256="b25c044124cc859c0b4e6e825574f9439a51683af1950f6acda1951f5ccdf06c")
    version("2.1.3", sha256="285b3e2a69ed670415524474496043ecc61498f2c63feb48575f8469354d79e8")

    variant("cuda", default=False, description="Take pointers to GPU memory (CUDA-aware MPI)")
    variant(
        "schedulers",
        values=any_combination_of("sge", "slurm", "tm"),
        description="Schedulers whose allocations mpirun uses; tm is PBS and Torque",
    )
    variant(
        "fabrics",
        values=any_combination_of("verbs", "ucx"),
        description="Fabrics besides TCP and shared memory",
    )
    variant("fortran", default=True, description="Build the Fortran bindings")
    variant("romio", default=True, description="Build ROMIO beside Open MPI's own MPI-IO")
    variant("thread_multiple", default=True, description="Support MPI_THREAD_MULTIPLE")
    # Open MPI has no GPU code, so this changes nothing; upstream's recipes pass it on.
    cuda_arch_variant()
    fixed_variant("legacylaunchers", True)
    fixed_variant("rocm", False)

    provides("mpi@:3.1")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build", when="+fortran")
    depends_on("system-perl", type="build")
    depends_on("system-shell-tools", type="build")
    # Without it PMIx warns at the start of every job.
    depends_on("system-zlib", when="@5:")
    depends_on("cuda", when="+cuda")
    depends_on("verbs", when="fabrics=verbs")
    depends_on("ucx", when="fabrics=ucx")
    depends_on("ucx+cuda", when="+cuda fabrics=ucx")
    depends_on("ucx~cuda", when="~cuda fabrics=ucx")
    depends_on("pbs-tm", when="schedulers=tm")

    conflicts("fabrics=verbs", when="@5:", msg="5.0 reaches InfiniBand through fabrics=ucx")
    conflicts("~thread_multiple", when="@3:", msg="from 3.0 on it cannot be switched off")
    build_limits("openmpi")

    filter_compiler_wrappers("*-wrapper-data*", relative_root="share/openmpi")

    wrapped_compiler_variables = {"c": ("OMPI_CC",), "cxx": ("OMPI_CXX",), "fortran": ("OMPI_FC",)}
    launcher_options = ("--allow-run-as-root",)
    single_node_settings = {
        "OMPI_MCA_rmaps_base_oversubscribe": "1",
        "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
        # mpirun looks for ssh even when every rank is local.
        "OMPI_MCA_plm_rsh_agent": "false",
    }

    def url_for_version(self, release: Version) -> str:
        return (
            "https://download.open-mpi.org/release/open-mpi/"
            f"v{release.up_to(2)}/openmpi-{release}.tar.bz2"
        )

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        found = re.search(r"Open MPI v(\S+)", Executable(exe)("--version", output=str, error=str))
        return found[1] if found else None

    @classmethod
    def determine_variants(cls, exes: Sequence[str], release: str) -> str:
        found = options_of(os.path.dirname(exes[0]))
        variants = [
            name if name in found else f"~{name[1:]}" for name in EVIDENCE if name.startswith("+")
        ]
        for name in ("fabrics", "schedulers"):
            values = [each.partition("=")[2] for each in found if each.startswith(name)]
            variants.append(f"{name}:={','.join(values) or 'none'}")
        return " ".join(variants)

    @property
    def libs(self) -> LibraryList:
        return find_libraries("libmpi", root=self.prefix, recursive=True)

    def patch(self) -> None:
        if self.spec.satisfies("@2.1.3:2.1.5,3.0.1:3.0.2,3.1.0:3.1.2"):
            # A rank announced a message in shared memory before it had cleared the place of the
            # next one. The receiver could take old data there for a message, and crash.
            replace_in(
                "opal/mca/btl/vader/btl_vader_fbox.h",
                r"(^.*/\* write out part of the header now.*\n.*_fbox_set_header ?\(.*\n)"
                r"((?:.*\n)+?)(?=.*/\* align the buffer \*/)",
                r"\2\1",
            )

    def flag_handler(self, name: str, flags: list[str]) -> tuple[list[str], None, None]:
        if name == "cflags" and self.spec.satisfies("@:5.0.7"):
            flags = flags + lenient_c_flags(self.spec)
        return flags, None, None

    def configure_args(self) -> list[str]:
        spec = self.spec
        # mpirun then finds its own daemons on nodes where no module is loaded.
        launcher = "prte" if spec.satisfies("@5:") else "orterun"
        arguments = [f"--enable-{launcher}-prefix-by-default"]
        if spec.satisfies("@:2+thread_multiple"):
            arguments.append("--enable-mpi-thread-multiple")
        if spec.satisfies("~fortran"):
            arguments.append("--disable-mpi-fortran")
        if spec.satisfies("~romio"):
            arguments.append("--disable-io-romio")

        arguments += [
            self._with("cuda", "+cuda", dependency="cuda"),
            self._with("sge", "schedulers=sge"),
            self._with("slurm", "schedulers=slurm"),
            self._with_tm(),
            self._with("ucx", "fabrics=ucx", dependency="ucx"),
        ]
        if spec.satisfies("@:4"):
            arguments.append(self._with("verbs", "fabrics=verbs", dependency="verbs"))
        if spec.satisfies("@4:"):
            # These releases prefer whatever the build machine has, which the nodes may lack.
            arguments += [f"--with-{name}=internal" for name in ("hwloc", "libevent", "pmix")]
            arguments += ["--without-ofi", "--without-psm2"]
            # It serves only rebuilds in the same tree, and slows the first.
            arguments.append("--disable-dependency-tracking")
        if spec.satisfies("@5:"):
            arguments += ["--with-prrte=internal", "--disable-sphinx"]
        if spec.satisfies("@5:+cuda"):
            # 5.0 links the driver's library, and without one goes on with no CUDA support.
            arguments.append(f"--with-cuda-libdir={stub_folder(self)}")
        return arguments

    def _with_tm(self) -> str:
        if not self.spec.satisfies("schedulers=tm"):
            return "--without-tm"
        folder = Path(self.stage.path, "pbs")
        return f"--with-tm={self['pbs-tm'].prefix_for_configure(self['c'].cc, folder)}"

    def _with(self, option: str, when: str, dependency: Optional[str] = None) -> str:
        if not self.spec.satisfies(when):
            return f"--without-{option}"
        if dependency is None:
            return f"--with-{option}"
        root = getattr(self[dependency], "root", self[dependency].prefix)
        # Named, /usr would come before every other folder in the search paths.
        bare = root == "/usr" and option != "cuda"
        return f"--with-{option}" if bare else f"--with-{option}={root}"

    @run_after("install", when="@3.1.0")
    def quiet_default_gid_prefix(self) -> None:
        """Both of a node's InfiniBand ports are on one subnet, so this warning is only noise."""
        with open(self.prefix.etc.join("openmpi-mca-params.conf"), "a", encoding="utf-8") as file:
            file.write("btl_openib_warn_default_gid_prefix = 0\n")

    @run_after("install")
    def require_options(self) -> None:
        """configure leaves out some of what it cannot find, CUDA above all, and still succeeds."""
        found = options_of(self.prefix.bin)
        missing = [name for name in EVIDENCE if self.spec.satisfies(name) and name not in found]
        if missing:
            raise NotAsRequested(f"Open MPI was built without {', '.join(missing)}; see config.log")

    def test_options(self) -> None:
        """ompi_info shows the schedulers, fabrics and CUDA support that the spec names"""
        self.require_options()
