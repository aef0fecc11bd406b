from collections.abc import Sequence
from pathlib import Path

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage
from spack_repo.builtin.build_systems.compiler import CompilerPackage
from spack_repo.builtin.packages.gcc.package import Gcc as UpstreamGcc

from spack_repo.abci.build_systems import gcc_runtime
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in
from spack_repo.abci.build_systems.sources import ExplainedSources, downloads, listed_version
from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import is_system_prefix
from spack_repo.abci.build_systems.variants import fixed_variant

#: Spack's name for each language that this recipe builds: gcc's name, and the program.
LANGUAGES = {"c": ("c", "gcc"), "cxx": ("c++", "g++"), "fortran": ("fortran", "gfortran")}
#: Upstream's recipes and existing externals name these too.
OTHER_LANGUAGES = ("ada", "brig", "d", "go", "java", "jit", "lto", "objc", "obj-c++")

#: The folder of each CPU family whose stack unwinder uses glibc's signal types.
UNWINDERS = {"x86_64": "i386", "aarch64": "aarch64"}

#: For each language standard, gcc's name for it; the first range of releases that fits counts.
STANDARDS = {
    "c": {
        "99": {"@4.5:": "c99"},
        "11": {"@4.7:": "c11"},
        "17": {"@8:": "c17"},
        "23": {"@14:": "c23"},
    },
    "cxx": {
        "98": {"@6:": "c++98", "@:5": ""},
        "11": {"@4.7:": "c++11", "@4.3:": "c++0x"},
        "14": {"@4.9:": "c++14", "@4.8": "c++1y"},
        "17": {"@6:": "c++17", "@5": "c++1z"},
        "20": {"@11:": "c++20", "@8:": "c++2a"},
        "23": {"@14:": "c++23", "@11:": "c++2b"},
    },
}

#: Built inside gcc's tree, so that the compiler needs none of them afterwards.
PREREQUISITES = {
    "@:7": {
        "gmp-6.1.2.tar.bz2": "5275bb04f4863a13516b2f39392ac5e272f5e1bb8057b18aec1c9b79d73d8fb2",
        "mpfr-3.1.6.tar.bz2": "cf4f4b2d80abb79e820e78c8077b6725bbbb4e8f41896783c899087be0e94068",
        "mpc-1.0.3.tar.gz": "617decc6ea09889fb08ede330917a00b16809b8db88c29c31bfbb49cbf88ecc3",
    },
    "@8:": {
        "gmp-6.2.1.tar.bz2": "eae9326beb4158c386e39a356818031bd28f3124cf915f8c5b1dc4c7a36b4d7c",
        "mpfr-4.1.0.tar.bz2": "feced2d430dd5a97805fa289fed3fc8ff2b094c02d05287fd6133e7f1f0ec926",
        "mpc-1.2.1.tar.gz": "17503d2c395dfcf106b622dc142683c1199431d095367c6aacba6eec30340459",
    },
}


def shared_only_libstdcxx() -> Optional[Path]:
    """The folder of the libstdc++ of the g++ on PATH, if it has no static one, as on RHEL."""
    gxx = which("g++", required=True)
    static, shared = (
        Path(gxx(f"-print-file-name=libstdc++.{suffix}", output=str).strip())
        for suffix in ("a", "so.6")
    )
    return shared.resolve().parent if shared.is_absolute() and not static.is_absolute() else None


class Gcc(ExplainedSources, AutotoolsPackage, CompilerPackage):
    """The GNU compilers for C, C++ and Fortran, older or newer than the system's.

    The build starts from the gcc and g++ on PATH and then compiles itself, so the result links
    only libc. That is why no compiler is declared: Spack refuses anything below a package that
    a newer gcc built, which would rule out building gcc 4.8.5 on a newer system.
    """

    homepage = "https://gcc.gnu.org"
    license("GPL-3.0-or-later WITH GCC-exception-3.1")

    for row in downloads("gcc"):
        listed_version(row)
    build_limits("gcc")

    for releases, archives in PREREQUISITES.items():
        for archive, checksum in archives.items():
            library = archive.partition("-")[0]
            resource(
                name=archive.partition(".tar")[0],
                url=f"https://ftp.gnu.org/gnu/{library}/{archive}",
                sha256=checksum,
                placement=library,
                when=releases,
            )

    variant(
        "languages",
        default="c,c++,fortran",
        values=("c", "c++", "fortran", *OTHER_LANGUAGES),
        multi=True,
        description="Compilers to build",
    )
    fixed_variant("nvptx", False)

    provides("c", "cxx", when="languages=c,c++")
    provides("c", when="languages=c")
    provides("cxx", when="languages=c++")
    provides("fortran", when="languages=fortran")

    depends_on("libc", type="link", when="platform=linux")
    depends_on("system-cxx", type="build")
    depends_on("system-shell-tools", type="build")

    build_directory = "objects"

    c_names = ["gcc"]
    cxx_names = ["g++"]
    fortran_names = ["gfortran"]
    # How Spack detects and drives a gcc does not depend on who built it.
    compiler_suffixes = UpstreamGcc.compiler_suffixes
    compiler_version_regex = UpstreamGcc.compiler_version_regex
    compiler_version_argument = UpstreamGcc.compiler_version_argument
    compiler_wrapper_link_paths = UpstreamGcc.compiler_wrapper_link_paths
    debug_flags = UpstreamGcc.debug_flags
    opt_flags = UpstreamGcc.opt_flags
    implicit_rpath_libs = UpstreamGcc.implicit_rpath_libs
    runtime_constraints = UpstreamGcc.runtime_constraints

    @classmethod
    def determine_variants(
        cls, exes: Sequence[str], release: str
    ) -> tuple[str, dict[str, dict[str, str]]]:
        compilers = cls.determine_compiler_paths(exes=exes)
        languages = sorted(LANGUAGES[language][0] for language in compilers)
        return f"languages:={','.join(languages)}", {"compilers": compilers}

    def standard_flag(self, *, language: str, standard: str) -> str:
        for releases, name in STANDARDS.get(language, {}).get(standard, {}).items():
            if self.spec.satisfies(releases):
                return name and f"-std={name}"
        raise CompilerError(f"gcc {self.version} does not support {language} {standard}")

    def _program(self, language: str) -> Optional[str]:
        if self.spec.external:
            return self.spec.extra_attributes.get("compilers", {}).get(language)
        name, program = LANGUAGES[language]
        built = self.spec.satisfies(f"languages={name}")
        return str(self.prefix.bin.join(program)) if built else None

    @property
    def cc(self) -> Optional[str]:
        return self._program("c")

    @property
    def cxx(self) -> Optional[str]:
        return self._program("cxx")

    @property
    def fortran(self) -> Optional[str]:
        return self._program("fortran")

    @property
    def runtime_folder(self) -> Path:
        lib64 = Path(self.prefix.lib64)
        return lib64 if lib64.is_dir() else Path(self.prefix.lib)

    def patch(self) -> None:
        if self.spec.satisfies("@:4") and (cpu := UNWINDERS.get(self.spec.target.family.name)):
            # glibc 2.16 and 2.26 dropped the tags of two types; the typedefs were always there.
            folder = "gcc" if self.spec.satisfies("@:4.6") else "libgcc"
            header = f"{folder}/config/{cpu}/linux-unwind.h"
            replace_in(header, r"struct (ucontext|siginfo)\b", r"\1_t")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # Old sources are not valid in the dialects that newer compilers take by default.
        env.set("CC", "gcc -std=gnu89" if self.spec.satisfies("@:4") else "gcc -std=gnu11")
        env.set("CXX", "g++ -std=gnu++98" if self.spec.satisfies("@:5") else "g++")

    def configure_args(self) -> list[str]:
        arguments = [
            f"--enable-languages={','.join(self.spec.variants['languages'].value)}",
            "--enable-bootstrap",
            "--disable-multilib",
            "--disable-nls",
            # Old manuals fail with a newer texinfo.
            "MAKEINFO=missing",
        ]
        if self.spec.satisfies("@:5"):
            # Without flex, these hand GMP a placeholder that stops its configure. None needs a lex.
            arguments.append("LEX=:")
        if self.spec.satisfies("@4.8:") and (folder := shared_only_libstdcxx()):
            # The first stage then needs the system's shared library, but the build puts its own,
            # older one on LD_LIBRARY_PATH. An RPATH is searched before that.
            arguments.append(f"--with-stage1-ldflags=-Wl,--disable-new-dtags,-rpath,{folder}")
        if self.spec.satisfies("@4.8:10") or self.spec.satisfies("@11:14 ^glibc@2.42:"):
            # It uses headers that glibc and Linux have since removed.
            arguments.append("--disable-libsanitizer")
        if self.spec.satisfies("@:4.7"):
            # These look for MPFR where it was before its release 3.1.
            source = self.stage.source_path
            arguments.append(f"--with-mpfr-include={source}/mpfr/src")
            arguments.append(f"--with-mpfr-lib={source}/{self.build_directory}/mpfr/src/.libs")
        return arguments

    @run_after("install")
    def finish_and_check(self) -> None:
        gcc_runtime.replace_outdated_libraries(self.runtime_folder)
        with working_dir(self.stage.path):
            for compiler, source in self._trial_programs():
                rpath = f"-Wl,-rpath,{self.runtime_folder}"
                expect(compile_and_run(self, compiler, source, rpath), "sum 5050")

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        for variable, path in (("CC", self.cc), ("CXX", self.cxx), ("FC", self.fortran)):
            if path:
                env.set(variable, path)
        # Spack applies this to every build too, so an external's old libraries must stay out.
        folder = Path(self.prefix.lib64)
        if is_system_prefix(self.prefix) or not folder.is_dir():
            return
        if not gcc_runtime.outdated_libraries(folder):
            env.prepend_path("LD_LIBRARY_PATH", str(folder))

    def _trial_programs(self) -> list[tuple[str, str]]:
        sources = ((self.cc, "sum.c"), (self.cxx, "sum.cc"), (self.fortran, "sum.f90"))
        return [(compiler, source) for compiler, source in sources if compiler]

    def test_compilers(self) -> None:
        """each compiler builds a program that adds up 1 to 100"""
        flags = [] if is_system_prefix(self.prefix) else [f"-Wl,-rpath,{self.runtime_folder}"]
        for compiler, source in self._trial_programs():
            with test_part(self, f"test_compilers_{source}", purpose=f"run {source}"):
                expect(compile_and_run(self, compiler, source, *flags), "sum 5050")
