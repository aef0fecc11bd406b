from spack.package import *

from spack_repo.abci.build_systems.cuda import skip_without_gpu
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.results import require_linked
from spack_repo.abci.build_systems.standalone import expect
from spack_repo.abci.build_systems.wheels import (
    PinnedWheels,
    pinned_resources,
    pinned_version,
    run_test_script,
)


class PyTensorflowGpu(PinnedWheels):
    """TensorFlow's own GPU wheel, with the Python packages that it needs, as on ABCI."""

    homepage = "https://www.tensorflow.org/"
    license("Apache-2.0")

    distribution = "tensorflow_gpu"
    executables = ["^saved_model_cli$"]

    pinned_version(
        "1.8.0",
        "tensorflow_gpu-1.8.0-cp36-cp36m-manylinux1_x86_64.whl#sha256=f680d57901e39ea0d4133f625ab0c3c05f0231e3deda860cb121ed10ae7b2ed7",
    )

    # ABCI left these to pip. Each is the newest release that it would have taken on 2018-06-26.
    requirements = [
        "absl-py-0.2.2.tar.gz#sha256=e0eb8358b549552b1cc5972350bc3e41dd0a926c15b3ff95ce60f3c78c80824c",
        "astor-0.6.2-py2.py3-none-any.whl#sha256=64c805f1ad6fbc505633416b6174fc23796eb164f371a7dc1f3951ea30560fb5",
        "bleach-1.5.0-py2.py3-none-any.whl#sha256=e67f46adcec78dbc3c04462f3aba3213a673d5652eba2609ed1ef15492a44b8d",
        "gast-0.2.0.tar.gz#sha256=7068908321ecd2774f145193c4b34a11305bd104b4551b09273dfd1d6a374930",
        "grpcio-1.12.1-cp36-cp36m-manylinux1_x86_64.whl#sha256=9ac704e25d271af62c1ea72f1cb42ec7938f26f00314a8f324999ac5e1bf55eb",
        "html5lib-0.9999999.tar.gz#sha256=2612a191a8d5842bfa057e41ba50bbb9dcb722419d2408c78cff4758d0754868",
        "Markdown-2.6.11-py2.py3-none-any.whl#sha256=9ba587db9daee7ec761cfc656272be6aabe2ed300fece21208e4aab2e457bc8f",
        "numpy-1.14.5-cp36-cp36m-manylinux1_x86_64.whl#sha256=8622db292b766719810e0cb0f62ef6141e15fe32b04e4eb2959888319e59336b",
        "protobuf-3.6.0-cp36-cp36m-manylinux1_x86_64.whl#sha256=7d786f3ef5b33a04e6538089674f244a3b0f588155016559d950989010af97d0",
        "setuptools-39.2.0-py2.py3-none-any.whl#sha256=8fca9275c89964f13da985c3656cb00ba029d7f3916b37990927ffdf264e7926",
        "six-1.11.0-py2.py3-none-any.whl#sha256=832dc0e10feb1aa2c68dcc57dbb658f1c7e65b9b61af69048abc87a2db00a0eb",
        "tensorboard-1.8.0-py3-none-any.whl#sha256=7776cc8bcfd0d07cd106e9e86c011ab8eca38c97b57f5433b9f0fd6bbf31a36e",
        "termcolor-1.1.0.tar.gz#sha256=1d6d69ce66211143803fbc56652b41d73b4a400a2891d7bf7a1cdf4c02de613b",
        "Werkzeug-0.14.1-py2.py3-none-any.whl#sha256=d5da73735293558eb1651ee2fddc4d0dedcfa06538b8813a2e20011583c9e49b",
        "wheel-0.31.1-py2.py3-none-any.whl#sha256=80044e51ec5bbf6c894ba0bc48d26a8c20a9ba629f4ca19ea26ecfcf87685f5f",
    ]
    pinned_resources(requirements)

    depends_on("python@3.6", type=("build", "run"))
    depends_on("cuda", type=("link", "run"))
    depends_on("cudnn", type=("link", "run"))
    build_limits("py-tensorflow-gpu")

    @run_after("install")
    def require_cuda(self) -> None:
        cuda, cudnn = self.spec["cuda"].version.up_to(2), self.spec["cudnn"].version.up_to(1)
        library = "lib/python*/site-packages/tensorflow/libtensorflow_framework.so"
        require_linked(self, library, [f"libcublas.so.{cuda}", f"libcudnn.so.{cudnn}"])

    def _multiply(self, device: str) -> None:
        # Even for the CPU, the module doesn't load without the driver's libcuda.
        skip_without_gpu()
        expect(run_test_script(self, "product.py", device), "product=19,22,43,50")

    def test_product_on_cpu(self) -> None:
        """Multiply two matrices."""
        self._multiply("cpu")

    def test_product_on_gpu(self) -> None:
        """Multiply two matrices on the first GPU."""
        self._multiply("gpu")
