from spack_repo.abci.build_systems.system import SystemLibrary


class SystemWget(SystemLibrary):
    """The operating system's Wget."""

    homepage = "https://www.gnu.org/software/wget/"

    system_programs = ["wget"]
    debian_packages = "wget"
    redhat_packages = "wget"
