from spack_repo.abci.build_systems.system import SystemLibrary


class SystemLibxml2(SystemLibrary):
    """The operating system's XML library, which NVIDIA's installer loads."""

    homepage = "https://gitlab.gnome.org/GNOME/libxml2"

    system_libraries = ["libxml2.so.2"]
    debian_packages = "libxml2"
    redhat_packages = "libxml2"
