from spack_repo.abci.build_systems.system import SystemLibrary


class SystemShellTools(SystemLibrary):
    """The programs that configure scripts and installers call, and that minimal images omit."""

    homepage = "https://www.gnu.org/software/diffutils/"

    system_programs = ["cmp", "diff", "find", "xargs", "awk"]
    debian_packages = "diffutils findutils gawk"
    redhat_packages = "diffutils findutils gawk"
