from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemJava(SystemLibrary):
    """The operating system's Java development kit."""

    homepage = "https://openjdk.org/"

    system_programs = ["javac"]
    debian_packages = "default-jdk"
    redhat_packages = "java-1.8.0-openjdk-devel"
