from spack_repo.abci.build_systems.system import SystemLibrary


class SystemCxx(SystemLibrary):
    """The operating system's C and C++ compilers, from which the build of another gcc starts."""

    homepage = "https://gcc.gnu.org"

    system_programs = ["g++", "gcc", "objdump"]
    debian_packages = "g++ gcc binutils"
    redhat_packages = "gcc-c++ gcc binutils"
