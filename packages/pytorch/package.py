import re
from pathlib import Path

from spack.package import *

from spack_repo.abci.build_systems.cuda import skip_without_gpu
from spack_repo.abci.build_systems.errors import NotAsRequested
from spack_repo.abci.build_systems.limits import build_limits
from spack_repo.abci.build_systems.sources import supplied_version
from spack_repo.abci.build_systems.standalone import expect
from spack_repo.abci.build_systems.wheels import (
    PinnedWheels,
    pinned_resources,
    pinned_version,
    run_test_script,
    site_packages,
)


class Pytorch(PinnedWheels):
    """PyTorch's own wheel with torchvision, as on ABCI. Upstream's py-torch builds later ones."""

    homepage = "https://pytorch.org/"
    license("BSD-3-Clause")

    distribution = "torch"
    # PyTorch 0.4 has no program of its own, but NumPy's lies beside it.
    executables = [r"^f2py[\d.]*$"]

    # The oldest wheel with a public hash.
    pinned_version(
        "1.0.0",
        "torch-1.0.0-cp35-cp35m-manylinux1_x86_64.whl#sha256=cedbc382a0e992a169c73d2c469887c2e5ce0c6fa88b1dabe8f9021e1acb564f",
    )
    supplied_version(
        "pytorch",
        "0.4.0",
        url="https://download.pytorch.org/whl/cu91/torch-0.4.0-cp35-cp35m-linux_x86_64.whl",
        expand=False,
    )

    # ABCI left these to pip. Each is the newest release that it would have taken on 2018-06-26.
    requirements = [
        "numpy-1.14.5-cp35-cp35m-manylinux1_x86_64.whl#sha256=baadc5f770917ada556afb7651a68176559f4dca5f4b2d0947cd15b9fb84fb51",
        "Pillow-5.1.0-cp35-cp35m-manylinux1_x86_64.whl#sha256=ea0091cd4100519cedfeea2c659f52291f535ac6725e2368bcf59e874f270efa",
        "six-1.11.0-py2.py3-none-any.whl#sha256=832dc0e10feb1aa2c68dcc57dbb658f1c7e65b9b61af69048abc87a2db00a0eb",
        "torchvision-0.2.1-py2.py3-none-any.whl#sha256=ba0a5e7fa1646d4e7f2e5ad5802d123e17e42a1a9c026d0f79d2fd3a976afba1",
    ]
    pinned_resources(requirements)

    depends_on("python@3.5", type=("build", "run"))
    depends_on("cuda", type=("link", "run"))
    build_limits("pytorch")

    @run_after("install")
    def require_cuda(self) -> None:
        # PyTorch's wheels for the CPU and for each CUDA release all have the same file name.
        text = Path(site_packages(self.spec), "torch", "version.py").read_text(encoding="utf-8")
        found = re.search(r"^cuda = '(\d+\.\d+)", text, re.MULTILINE)
        wanted = str(self.spec["cuda"].version.up_to(2))
        if not found or found[1] != wanted:
            raise NotAsRequested(
                f"This PyTorch wheel is for {f'CUDA {found[1]}' if found else 'the CPU only'}, but"
                f" the build needs the one for CUDA {wanted}. Get that wheel, and run"
                " `stackops mirror add --replace FILE`."
            )

    def _compute(self, device: str) -> None:
        printed = run_test_script(self, "gradient.py", device)
        expect(printed, "gradient=2,4,6")
        expect(printed, "white=12")

    def test_gradient_on_cpu(self) -> None:
        """Differentiate a sum of squares, and turn a picture into a tensor."""
        self._compute("cpu")

    def test_gradient_on_gpu(self) -> None:
        """Do the same on the first GPU."""
        skip_without_gpu()
        self._compute("cuda")
