from spack.package import *

from spack_repo.abci.build_systems.legacy import LegacyCMakeLibrary


class LegacyLeveldb(LegacyCMakeLibrary):
    """LevelDB, one of the two database formats of Caffe and Caffe2."""

    homepage = "https://github.com/google/leveldb"
    url = "https://github.com/google/leveldb/archive/1.22.tar.gz"
    license("BSD-3-Clause")

    version("1.23", sha256="9a37f8a6174f09bd622bc723b55881dc541cd50747cbd08831c2a82d620f6d76")
    version(
        "1.22",
        sha256="55423cac9e3306f4a9502c738a001e4a339d1a38ffbee7572d4a07d5d63949b2",
        preferred=True,
    )

    depends_on("legacy-snappy")

    cmake_settings = {
        "LEVELDB_BUILD_TESTS": False,
        "LEVELDB_BUILD_BENCHMARKS": False,
        # It would otherwise link these wherever the build host has them.
        "HAVE_CRC32C": False,
        "HAVE_TCMALLOC": False,
    }
    linked_by_test = ["leveldb"]
    printed_by_test = "length=100000 compressed=1"
