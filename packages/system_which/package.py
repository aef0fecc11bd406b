from spack_repo.abci.build_systems.system import SystemLibrary


class SystemWhich(SystemLibrary):
    """The operating system's `which`, which Makefiles call."""

    homepage = "https://savannah.gnu.org/projects/which"

    system_programs = ["which"]
    debian_packages = "debianutils"
    redhat_packages = "which"
