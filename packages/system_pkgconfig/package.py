from spack_repo.abci.build_systems.system import SystemLibrary


class SystemPkgconfig(SystemLibrary):
    """The operating system's pkg-config."""

    homepage = "http://pkgconf.org/"

    system_programs = ["pkg-config"]
    debian_packages = "pkg-config"
    redhat_packages = "pkgconf-pkg-config"
