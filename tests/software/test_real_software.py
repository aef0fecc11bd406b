"""What nvcc really builds, and real wheels."""

import subprocess

import pytest

from support import tools
from support.made_environments import write

KERNEL = "__global__ void {0}() {{}}\nvoid run_{0}() {{ {0}<<<1, 1>>>(); }}\n"


def node(gpu, driver):
    return "--gpu", gpu, "--driver", driver


@pytest.fixture(params=["12.9", "13.0"])
def nvcc(request, tmp_path):
    is_new = request.param == "13.0"
    prefix = tools.cuda_toolkit()[1] if is_new else next(tools.conda_toolkit().glob("targets/*"))

    def run(*words):
        subprocess.run([prefix / "bin/nvcc", *words], cwd=tmp_path, check=True)

    write(tmp_path / "main.cu", "int main() { return cudaDeviceSynchronize(); }\n")
    for name, arch in (("a", 80), ("b", 90)):
        write(tmp_path / f"{name}.cu", KERNEL.format(name))
        run("-c", f"{name}.cu", "-gencode", f"arch=compute_{arch},code=sm_{arch}")
    run.series, run.libraries = request.param, prefix / "lib"
    return run


@pytest.mark.integration
@pytest.mark.parametrize("packing", [[], ["-Xfatbin", "-compress-all"]])
def test_a_programs_runtime_and_kernels(nvcc, packing, tmp_path, audit):
    # main.cu and the link leave code without kernels, for another GPU.
    nvcc("main.cu", "b.o", "-o", "static", *packing)
    subprocess.run(["strip", tmp_path / "static"], check=True)
    nvcc("main.cu", "b.o", "-o", "shared", "-cudart", "shared", *packing)
    nvcc("main.cu", "a.o", "b.o", "-o", "mixed", *packing)
    on_550 = {"12.9": "warn minor-version-compat", "13.0": "fail driver-too-old"}[nvcc.series]
    for name in ("static", "shared"):
        words = tmp_path / name, "--library-path", nvcc.libraries
        assert audit(*words)["answer"] == "ok supported"
        assert audit(*words, node=node("H100", "550.163.01"))["answer"] == on_550
    assert audit(tmp_path / "mixed")["answer"] == "fail no-kernel-image"


WHEELS = {
    "torch": ("torch==2.14.1", "torchvision==0.29.1"),
    "cupy": (
        "cupy-cuda12x==14.3.0",
        "nvidia-cuda-runtime-cu12==12.9.79",
        "nvidia-cuda-nvrtc-cu12==12.9.86",
    ),
    "jax": ("jax[cuda13-local]==0.10.2",),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "gpu", "driver", "answer", "words"),
    [
        ("torch", "B200", "580.82.07", "ok", "can run"),
        ("torch", "H100", "550.163.01", "fail driver-too-old", "cu126"),
        ("torch", "V100", "580.82.07", "fail no-kernel-image", "cu126"),
        ("jax", "H100", "580.82.07", "fail missing-library", "jax[cuda13]"),
        ("jax", "H100", "550.163.01", "fail driver-too-old", "jax[cuda12]"),
        ("jax", "V100", "580.82.07", "fail gpu-too-old", "jax[cuda12]"),
        ("cupy", "V100", "580.82.07", "ok", "libcufft"),
        ("cupy", "H100", "550.163.01", "warn minor-version-compat", "12.9"),
    ],
)
def test_real_wheels(name, gpu, driver, answer, words, audit):
    report = audit(tools.installed_wheels(f"audit-{name}", *WHEELS[name]), node=node(gpu, driver))
    assert report["answer"].startswith(answer)
    assert words in report["said"]
