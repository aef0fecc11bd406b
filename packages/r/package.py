import os
import re
from typing import Optional

from spack.package import *
from spack_repo.builtin.build_systems.autotools import AutotoolsPackage
from spack_repo.builtin.packages.r.package import R as UpstreamR

from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.old_sources import replace_in, use_empty_home
from spack_repo.abci.build_systems.results import require_files
from spack_repo.abci.build_systems.sources import ExplainedSources
from spack_repo.abci.build_systems.standalone import expect


class R(ExplainedSources, AutotoolsPackage):
    """The R language, with configure's defaults as on ABCI, linked to the system's libraries."""

    homepage = "https://www.r-project.org/"
    url = "https://cloud.r-project.org/src/base/R-3/R-3.5.0.tar.gz"
    license("GPL-2.0-or-later")

    extendable = True
    executables = ["^R$"]

    # Current releases, for upstream's R packages.
    for _number, _download in UpstreamR.versions.items():
        if "sha256" in _download:
            version(str(_number), sha256=_download["sha256"])
    version("4.0.4", sha256="523f27d69744a08c8f0bd5e1e6c3d89a4db29ed983388ba70963a3cd3a4a802e")
    version("3.5.0", sha256="fd1725535e21797d3d9fea8963d99be0ba4c3aecadcf081b43e261458b416870")

    variant("X", default=True, description="Graphics on X11")
    variant("recommended", default=True, description="Install MASS, Matrix and the like")
    variant("bytecode", default=True, description="Byte-compile R's own packages")
    variant("java", default=False, description="Require Java (else used when configure finds it)")
    variant("rmath", default=False, description="Install the stand-alone Rmath library")

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("fortran", type="build")
    depends_on("system-bzip2")
    depends_on("system-curl")
    depends_on("system-pcre", when="@:3")
    depends_on("system-pcre2", when="@4:")
    depends_on("system-readline")
    depends_on("system-which", type=("build", "run"))
    depends_on("system-xz")
    depends_on("system-zlib")
    depends_on("system-x11", when="+X")
    depends_on("system-java", when="+java", type=("build", "run"))
    build_limits("r")

    #: Variant -> a file in R's home directory that proves it.
    variant_files = {"X": "modules/R_X11.so", "recommended": "library/MASS"}

    # R builds users' packages with the flags that configure saw.
    flag_handler = env_flags

    #: Where an upstream R package puts itself under its own prefix.
    r_lib_dir = join_path("rlib", "R", "library")

    def url_for_version(self, version: Version) -> str:
        return f"https://cloud.r-project.org/src/base/R-{version[0]}/R-{version}.tar.gz"

    @classmethod
    def determine_version(cls, exe: str) -> Optional[str]:
        found = re.search(r"R version (\S+)", Executable(exe)("--version", output=str, error=str))
        return found.group(1) if found else None

    @classmethod
    def determine_variants(cls, exes: list[str], version_str: str) -> str:
        home = Executable(exes[0])("RHOME", output=str).splitlines()[-1]
        return "".join(
            ("+" if os.path.exists(join_path(home, mark)) else "~") + name
            for name, mark in cls.variant_files.items()
        )

    @when("@3.3:4.2")
    def patch(self) -> None:
        # configure refuses libcurl 8, although that has the same interface as 7.
        replace_in("configure", r"^(#if LIBCURL_VERSION_MAJOR > 7\n\s*exit)\(1\)", r"\1(0)")

    def setup_build_environment(self, env: EnvironmentModifications) -> None:
        # The build runs R, which would read the builder's ~/.Renviron and ~/.R/Makevars.
        use_empty_home(env, self)

    def configure_args(self) -> list[str]:
        without = {
            "X": "--without-x",
            "recommended": "--without-recommended-packages",
            "bytecode": "--disable-byte-compiled-packages",
        }
        return [option for name, option in without.items() if self.spec.satisfies(f"~{name}")]

    def check(self) -> None:
        make("check", parallel=False)

    @run_after("install")
    def finish_installation(self) -> None:
        if self.spec.satisfies("+rmath"):
            make("-C", "src/nmath/standalone", "install", parallel=False)
        # install.packages() compiles with what is named here, long after the wrapper is gone.
        compilers = {
            spack_cc: self["c"].cc,
            spack_cxx: self["cxx"].cxx,
            spack_fc: self["fortran"].fortran,
        }
        for path in find(self.prefix, ["Makeconf", "libtool"]):
            for wrapper, compiler in compilers.items():
                filter_file(wrapper, compiler, path, string=True)
        wanted = [path for name, path in self.variant_files.items() if f"+{name}" in self.spec]
        require_files(self, [f"lib*/R/{path}" for path in wanted])
        self.test_regression()

    def setup_dependent_build_environment(
        self, env: EnvironmentModifications, dependent_spec: Spec
    ) -> None:
        nodes = dependent_spec.traverse(deptype=("build", "run"))
        extensions = [node for node in nodes if node.package.extends(self.spec)]
        env.set_path("R_LIBS", [join_path(node.prefix, self.r_lib_dir) for node in extensions])
        env.set("R_LIBS_USER", "")

    def setup_dependent_run_environment(
        self, env: EnvironmentModifications, dependent_spec: Spec
    ) -> None:
        if dependent_spec.package.extends(self.spec):
            env.prepend_path("R_LIBS", join_path(dependent_spec.prefix, self.r_lib_dir))

    setup_dependent_package = UpstreamR.setup_dependent_package

    def test_regression(self) -> None:
        """Recover a line by least squares, and solve a system with LAPACK."""
        script = join_path(self.package_dir, "test", "fit.R")
        printed = Executable(self.prefix.bin.Rscript)("--vanilla", script, output=str)
        expect(printed, "intercept=3.000 slope=2.000")
        expect(printed, "solution=1.000,3.000")
