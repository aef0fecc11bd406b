from spack_repo.abci.build_systems.system import SystemLibrary


class SystemPython3(SystemLibrary):
    """The operating system's Python 3, for build scripts."""

    homepage = "https://www.python.org"

    system_programs = ["python3"]
    debian_packages = "python3"
    redhat_packages = "python3"
