from spack.package import *

from spack_repo.abci.build_systems.standalone import compile_and_run, expect
from spack_repo.abci.build_systems.system import SystemLibrary


class SystemEgl(SystemLibrary):
    """The operating system's EGL, OpenGL ES and GLFW, which the later CUDA samples use."""

    homepage = "https://www.khronos.org/egl"

    system_headers = ["EGL/egl.h", "GLES2/gl2.h", "GLFW/glfw3.h"]
    system_libraries = ["libglfw", "libEGL", "libGLESv2"]
    debian_packages = "libegl-dev libgles-dev libglfw3-dev"
    redhat_packages = "mesa-libEGL-devel libglvnd-devel glfw-devel"
    redhat_repositories = ["crb", "epel"]

    def test_libraries_answer(self) -> None:
        """EGL refuses a display that does not exist, and GLFW is of its headers' release"""
        flags = [f"-I{self.root.include}", f"-L{self.root.lib}", "-lEGL", "-lglfw"]
        expect(compile_and_run(self, "cc", "answer.c", *flags), "EGL error 0x3008, GLFW 3")
