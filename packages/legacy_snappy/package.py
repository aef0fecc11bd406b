from spack.package import *

from spack_repo.abci.build_systems.legacy import LegacyCMakeLibrary
from spack_repo.abci.build_systems.old_sources import replace_in


class LegacySnappy(LegacyCMakeLibrary):
    """Snappy, which compresses the LevelDB databases of Caffe and Caffe2."""

    homepage = "https://github.com/google/snappy"
    url = "https://github.com/google/snappy/archive/1.1.8.tar.gz"
    license("BSD-3-Clause")

    version("1.1.9", sha256="75c1fbb3d618dd3a0483bff0e26d0a92b495bbe5059c8b4f1c962b478b6e06e7")
    version(
        "1.1.8",
        sha256="16b677f07832a612b0836178db7f374e414f94657c138e6993cbfc5dcc58651f",
        preferred=True,
    )

    cmake_settings = {"SNAPPY_BUILD_TESTS": False, "SNAPPY_BUILD_BENCHMARKS": False}
    linked_by_test = ["snappy"]
    printed_by_test = "smaller=1 restored=1"

    @when("@1.1.9")
    def patch(self) -> None:
        # In a shared library, gcc refuses to force an exported function inline.
        replace_in("snappy.cc", r"^(?=size_t AdvanceToNextTag\()", "static inline ")
