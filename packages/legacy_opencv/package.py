from spack.package import *

from spack_repo.abci.build_systems.legacy import LegacyCMakeLibrary
from spack_repo.abci.build_systems.wheels import pypi_url


class LegacyOpencv(LegacyCMakeLibrary):
    """The parts of OpenCV 3 with which the 2018 frameworks read and resize JPEG and PNG images."""

    homepage = "https://opencv.org/"
    license("BSD-3-Clause")

    # OpenCV's own source package for pip holds the whole C++ source.
    version(
        "3.4.10",
        url=pypi_url("opencv-python-headless-3.4.10.37.tar.gz"),
        sha256="fd808d331954da7166ce1b72cadecafea9ae2f105ed6fe31b72b5b4d781243a4",
    )

    depends_on("system-jpeg")
    depends_on("system-png")
    depends_on("system-zlib")

    #: Each of these is downloaded during the build, or taken wherever the build host has it.
    left_out = (
        "1394 CUDA EIGEN FFMPEG GPHOTO2 GSTREAMER GTK IPP ITT JASPER LAPACK OPENCL OPENEXR"
        " PROTOBUF QUIRC TIFF V4L VA VA_INTEL VTK WEBP"
    )
    cmake_directory = "opencv"
    cmake_settings = {
        # Caffe2 asks for the last two.
        "BUILD_LIST": "core,imgproc,imgcodecs,highgui,video,videoio",
        "BUILD_JAVA": False,
        "BUILD_PERF_TESTS": False,
        "BUILD_TESTS": False,
        "CPU_DISPATCH": "AVX2",
        "ENABLE_CCACHE": False,
        "ENABLE_PRECOMPILED_HEADERS": False,
        "OPENCV_PYTHON_SKIP_DETECTION": True,
        **{f"WITH_{feature}": False for feature in left_out.split()},
    }
    linked_by_test = ["opencv_imgcodecs", "opencv_imgproc", "opencv_core"]
    printed_by_test = "jpeg=8x4:100 png=8x4:100"

    requires("target=x86_64:", msg="it is built with AVX2 kernels")
