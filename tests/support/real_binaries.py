"""NVIDIA's own binaries and tools, as wheels, and cuobjdump's reading of them."""

import re
import subprocess

from support import tools


def cuobjdump():
    return next(tools.wheel("nvidia-cuda-cuobjdump==13.5.76").glob("**/bin/cuobjdump"))


def old_cuobjdump():
    """CUDA 13's refuses files that hold sm_30."""
    return tools.conda("cuobjdump-12.9", "cuda-cuobjdump=12.9") / "bin" / "cuobjdump"


def cublas(name):
    return next(tools.wheel("nvidia-cublas==13.1.0.3").glob(f"**/{name}"))


def nccl():
    return next(tools.wheel("nvidia-nccl-cu13==2.29.7").glob("**/libnccl.so.2"))


def cupy_2018():
    python = ("--python-version", "3.6", "--abi", "cp36m", "--platform", "manylinux1_x86_64")
    return tools.wheel_file("cupy-cuda91==4.1.0", *python)


def nvcc():
    return tools.cuda_toolkit()[1] / "bin/nvcc"


def newest_nvcc():
    """CUDA 13.5's nvcc, the first that can be had with --concat."""
    parts = ["cuda-nvcc", "cuda-crt", "nvvm"]
    root = tools.installed_wheels(
        "nvcc-13.5", *(f"nvidia-{part}==13.5.37" for part in parts), "nvidia-cuda-runtime==13.5.*"
    )
    return next(root.glob("**/bin/nvcc"))


def listed_by(program, path):
    """The machine code and the PTX targets that a cuobjdump lists, under audit's names."""
    command = [program, "-all", "-lelf", "-lptx", path]
    listing = subprocess.run(command, capture_output=True, text=True, check=False).stdout
    # It takes an unrelated flag of 2018's cubins for the `a`, which began with sm_90.
    listing = re.sub(r"(sm_[1-8][0-9])a\b", r"\1", listing)
    sass = set(re.findall(r"\.(sm_\w+)\.cubin", listing))
    return sass, {f"compute_{number}" for number in re.findall(r"\.sm_(\w+)\.ptx", listing)}
