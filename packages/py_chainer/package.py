import os

from spack.package import *

from spack_repo.abci.build_systems.cuda import skip_without_gpu
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.results import require_linked
from spack_repo.abci.build_systems.standalone import expect
from spack_repo.abci.build_systems.wheels import (
    PinnedWheels,
    installed_version,
    pinned_resources,
    pinned_version,
    run_test_script,
)


class PyChainer(PinnedWheels):
    """The Chainer deep-learning framework, in one prefix with NumPy and CuPy, as on ABCI."""

    homepage = "https://chainer.org/"
    license("MIT")

    distribution = "chainer"
    # Chainer has no program of its own, but NumPy's lies beside it.
    executables = [r"^f2py[\d.]*$"]

    pinned_version(
        "4.1.0",
        "chainer-4.1.0.tar.gz#sha256=49a4a691708626f742cc6fc949fce6b313e3379bd64886eb19e002b1122cc329",
    )

    variant("cuda", default=True, description="Install CuPy")

    # ABCI asked for numpy==1.13, which is 1.13.0. The rest is what pip took in June 2018.
    requirements = [
        "filelock-3.0.4.tar.gz#sha256=011327d4ed939693a5b28c0fdf2fd9bda1f68614c1d6d0643a89382ce9843a71",
        "numpy-1.13.0-cp35-cp35m-manylinux1_x86_64.whl#sha256=e17a9ec296353b01596b5e669265418343b8d0f2dd82f541d0cf9a3fc7eaccc8",
        "protobuf-3.6.0-cp35-cp35m-manylinux1_x86_64.whl#sha256=695072063e256d32335d48b9484451f7c7948edc3dbd419469d6a778602682fc",
        "setuptools-39.2.0-py2.py3-none-any.whl#sha256=8fca9275c89964f13da985c3656cb00ba029d7f3916b37990927ffdf264e7926",
        "six-1.11.0-py2.py3-none-any.whl#sha256=832dc0e10feb1aa2c68dcc57dbb658f1c7e65b9b61af69048abc87a2db00a0eb",
    ]
    pinned_resources(requirements)
    # The release that goes with Chainer 4.1.0.
    cupy = [
        "cupy_cuda91-4.1.0-cp35-cp35m-manylinux1_x86_64.whl#sha256=fd361f0d5343dd1696599acba9c5bf7ce0b4db43a3ea9ee53752b457611f1bda",
        "fastrlock-0.3-cp35-cp35m-manylinux1_x86_64.whl#sha256=b24171e935effd5068b91e5e57e61e198c3ce48b7231df40571408af2486b910",
    ]
    pinned_resources(cupy, when="+cuda")

    depends_on("python@3.5", type=("build", "run"))
    depends_on("cuda", type=("link", "run"), when="+cuda")
    # ABCI loaded it, though CuPy's wheel brings a cuDNN of its own.
    depends_on("cudnn@7", type=("link", "run"), when="+cuda")
    build_limits("py-chainer")

    @run_after("install", when="+cuda")
    def require_cuda(self) -> None:
        runtime = f"libcudart.so.{self.spec['cuda'].version.up_to(2)}"
        require_linked(self, "lib/python*/site-packages/cupy/cuda/runtime.*so", [runtime])

    @classmethod
    def determine_variants(cls, exes: list[str], version_str: str) -> str:
        prefix = os.path.dirname(os.path.dirname(exes[0]))
        return "+cuda" if installed_version(prefix, "cupy*") else "~cuda"

    def _train(self, device: str) -> None:
        printed = run_test_script(self, "train.py", device)
        print(printed)
        expect(printed, "predicted=0,1,1,0")
        expect(printed, "loss fell below a tenth: True")

    def test_training_on_cpu(self) -> None:
        """Train a two-layer net until it has learnt exclusive or."""
        self._train("cpu")

    def test_training_on_gpu(self) -> None:
        """Train the same net on the first GPU."""
        if not self.spec.satisfies("+cuda"):
            raise SkipTest("needs +cuda")
        skip_without_gpu()
        self._train("gpu")
