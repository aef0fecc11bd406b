from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemCmake(SystemLibrary):
    """The operating system's CMake."""

    homepage = "https://cmake.org/"

    system_programs = ["cmake"]
    debian_packages = "cmake"
    redhat_packages = "cmake"

    @property
    def command(self) -> Executable:
        """On RHEL 7 and its kin, plain `cmake` is 2.8."""
        return which("cmake3", "cmake", path=self.root.bin) or Executable("cmake")

    def setup_dependent_build_environment(
        self, env: EnvironmentModifications, dependent_spec: Spec
    ) -> None:
        # CMake 4 refuses a project that was written for a release before 3.5.
        env.set("CMAKE_POLICY_VERSION_MINIMUM", "3.5")
