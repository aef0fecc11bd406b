from spack.package import *

from spack_repo.abci.build_systems.legacy import LegacyCMakeLibrary


class LegacyProtobuf(LegacyCMakeLibrary):
    """Protocol Buffers for C++, with protoc, for Caffe and MXNet."""

    homepage = "https://protobuf.dev/"
    url = "https://github.com/protocolbuffers/protobuf/archive/v3.5.2.tar.gz"
    license("BSD-3-Clause")

    version("3.12.4", sha256="512e5a674bf31f8b7928a64d8adf73ee67b8fe88339ad29adaa3b84dbaa570d8")
    # From the time of CUDA 9, whose nvcc must compile its headers.
    version(
        "3.5.2",
        sha256="4ffd420f39f226e96aebc3554f9c66a912f6cad6261f39f194f16af8a1f6dab2",
        preferred=True,
    )

    cmake_directory = "cmake"
    cmake_settings = {"protobuf_BUILD_TESTS": False, "protobuf_WITH_ZLIB": False}
    linked_by_test = ["protobuf"]
    printed_by_test = "x=3 name=three"

    def further_test_arguments(self) -> list[str]:
        tests = join_path(self.package_dir, "test")
        Executable(self.prefix.bin.protoc)(f"-I{tests}", "--cpp_out=.", f"{tests}/point.proto")
        return ["-I.", "point.pb.cc"]
