from spack.package import *

from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import SystemLibrary


class Verbs(SystemLibrary):
    """The operating system's InfiniBand libraries. Like the GPU driver, they must match the
    kernel, so they come from the distribution or from the fabric's vendor."""

    homepage = "https://github.com/linux-rdma/rdma-core"

    system_headers = [
        "infiniband/verbs.h",
        "infiniband/umad.h",
        "infiniband/mad.h",
        "rdma/rdma_cma.h",
    ]
    system_libraries = ["libibverbs", "libibumad", "libibmad", "librdmacm"]
    debian_packages = "libibverbs-dev libibumad-dev libibmad-dev librdmacm-dev"
    redhat_packages = "rdma-core-devel"

    def test_link(self) -> None:
        """a program links the library and converts a link rate"""
        flags = [f"-I{self.root.include}", f"-L{self.root.lib}", "-libverbs"]
        expect(compile_and_run(self, "cc", "rate.c", *flags), "40 Gb/s is 16 times 2.5 Gb/s")
