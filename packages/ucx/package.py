import re
from collections.abc import Sequence

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage

from spack_repo.abci.build_systems.cuda import cuda_arch_variant
from spack_repo.abci.build_systems.driver_stubs import stub_folder
from spack_repo.abci.build_systems.errors import NotAsRequested
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.sources import ExplainedSources, mirror_only
from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.variants import fixed_variant

#: How `ucx_info -b` shows that a build has each option.
EVIDENCE = {
    "cuda": r"HAVE_CUDA\s+1",
    "verbs": r"HAVE_IB\s+1",
    "thread_multiple": r"ENABLE_MT\s+1",
}


def options_of(ucx_info: str) -> list[str]:
    report = Executable(ucx_info)("-b", output=str, error=str)
    return [name for name, pattern in EVIDENCE.items() if re.search(pattern, report)]


class Ucx(ExplainedSources, AutotoolsPackage):
    """Unified Communication X: how current MPI libraries reach InfiniBand and GPU memory."""

    homepage = "https://openucx.org"
    url = "https://github.com/openucx/ucx/releases/download/v1.19.1/ucx-1.19.1.tar.gz"
    license("BSD-3-Clause")

    executables = ["^ucx_info$"]

    # 1.20 adds kernels, and with them nvcc's limits on the host compiler.
    version("1.19.1", sha256="dea5d821fce05b6ffe175a74e6e148386dd85791409fc71242f3d1369100fd8a")
    version("1.18.1", sha256="8018dd75f11b5e8d6e57dcdb5b798d2c1f000982c353efde1f3170025c6c3b4c")
    version("1.17.0", sha256="34658e282f99f89ce7a991c542e9727552734ac6ad408c52f22b4c2653b04276")
    # Debian's repack, for machines that reach a Debian mirror and not upstream.
    version(
        "1.13.1-debian",
        sha256="1a88e09ca1b406c046a469c2ae271d2c330050b5664c0bcd9890e26c6ef09f3c",
        url=mirror_only("ucx_1.13.1.orig.tar.xz"),
    )

    variant("cuda", default=False, description="Move data in GPU memory")
    variant("verbs", default=True, description="Use InfiniBand")
    variant("thread_multiple", default=True, description="Allow calls from several threads")
    # These releases have no GPU code, so this changes nothing; upstream's recipes pass it on.
    cuda_arch_variant()
    fixed_variant("rocm", False)

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("cuda", when="+cuda")
    depends_on("verbs", when="+verbs")
    # The repack has no configure script.
    depends_on("system-autotools", type="build", when="@1.13.1-debian")
    depends_on("system-shell-tools", type="build")
    build_limits("ucx")

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        report = Executable(exe)("-v", output=str, error=str)
        found = re.search(r"(?:Library version: |UCT version=|Version )([\d.]+)", report)
        return found[1] if found else None

    @classmethod
    def determine_variants(cls, exes: Sequence[str], release: str) -> str:
        found = options_of(exes[0])
        return "".join(("+" if name in found else "~") + name for name in EVIDENCE)

    @property
    def libs(self) -> LibraryList:
        return find_libraries(["libucp", "libuct", "libucs"], root=self.prefix, recursive=True)

    def autoreconf(self, spec: Spec, prefix: Prefix) -> None:
        if spec.satisfies("@1.13.1-debian"):
            # The repack lacks the folder debian/, which these files name.
            replace_in("configure.ac", r"^[ \t]*debian/.*$", "")
            replace_in("Makefile.am", r"^EXTRA_DIST \+= debian$", "")
            # These test programs use a form of cuCtxCreate that CUDA 13 no longer has.
            replace_in("Makefile.am", r"(?<=\s)test/apps(?=\s)", "")
            Executable("/bin/sh")("autogen.sh")
        # Each new compiler warns about something, and UCX makes every warning an error.
        replace_in("configure", r'^(BASE_CFLAGS="-g -Wall) -Werror"', r'\1"')

    def flag_handler(self, name: str, flags: list[str]) -> tuple[list[str], None, None]:
        if name == "ldflags" and self.spec.satisfies("+cuda"):
            flags.append(f"-L{stub_folder(self)}")
        return flags, None, None

    @run_before("configure", when="+cuda")
    def restore_stubs(self) -> None:
        """Spack empties the stage after it has called flag_handler."""
        stub_folder(self)

    def configure_args(self) -> list[str]:
        verbs = self["verbs"].root if self.spec.satisfies("+verbs") else "no"
        return [
            # Later releases no longer use libnuma.
            *(["--disable-numa"] if self.spec.satisfies("@:1.14") else []),
            *self.with_or_without("cuda", activation_value="prefix"),
            *self.enable_or_disable("mt", variant="thread_multiple"),
            f"--with-verbs={verbs}",
            f"--with-rdmacm={verbs}",
            # Without these four, a build is for debugging and much slower.
            "--disable-logging",
            "--disable-debug",
            "--disable-assertions",
            "--disable-params-check",
            "--disable-dependency-tracking",
            "--disable-static",
            # configure would link these if the build host has them, and the nodes may not.
            "--without-bfd",
            "--without-fuse3",
            "--without-go",
            "--without-java",
            "--without-rocm",
        ]

    @run_after("install")
    def require_options(self) -> None:
        """configure goes on without InfiniBand when it finds the headers wanting."""
        found = options_of(self.prefix.bin.ucx_info)
        missing = [
            name for name in EVIDENCE if self.spec.satisfies(f"+{name}") and name not in found
        ]
        if missing:
            raise NotAsRequested(f"UCX was built without {', '.join(missing)}; see config.log")

    def test_worker(self) -> None:
        """a program starts a worker and reads this release's number"""
        folder = self.libs.directories[0]
        flags = [f"-I{self.prefix.include}", f"-L{folder}", f"-Wl,-rpath,{folder}", "-lucp"]
        expect(compile_and_run(self, "cc", "worker.c", *flags), f"UCX {self.version.up_to(3)}")
