from spack.package import *

from spack_repo.abci.build_systems.system import SystemLibrary


class SystemZeromq(SystemLibrary):
    """The operating system's ZeroMQ."""

    homepage = "https://zeromq.org/"

    system_headers = ["zmq.h"]
    system_libraries = ["libzmq"]
    debian_packages = "libzmq3-dev"
    redhat_packages = "zeromq-devel"
    redhat_repositories = ["crb", "epel"]
