"""Compare what `audit` predicts with what happens, on a machine with a Hopper GPU.

Usage: python tests/software/truth_on_gpu.py OLD_CUDNN

Run it with a Python that has PyTorch, JAX and CuPy for CUDA 13, and with nvcc on PATH. OLD_CUDNN is
a directory with the files of a cuDNN that is older than PyTorch's.
"""

import json
import os
import re
import shutil
import site
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

PACKAGES = Path(site.getsitepackages()[0])
TOOLKIT = Path(shutil.which("nvcc")).resolve().parents[1] / "lib64"
MAPS = "\nprint(open('/proc/self/maps').read())"
WORK = {
    "torch": "import torch; x = torch.ones(1, 1, 8, 8).cuda(); torch.conv2d(x, x).item()\n"
    "(x @ x).sum().item(); torch.fft.fft(x).sum().item()",
    "jax": "import jax; assert jax.default_backend() == 'gpu'; x = jax.numpy.ones((1, 1, 8, 8))\n"
    "float(jax.lax.conv(x, x, (1, 1), 'SAME').sum() + (x @ x).sum())",
    "cupy": "import cupy, cupyx.scipy.sparse as s; x = cupy.ones((8, 8))\n"
    "float((x @ x + 1).sum() + (s.csr_matrix(x) @ x).sum())",
}
OWN = {"torch": r"torch(-.*)?", "jax": r"jax(lib|_cuda.*|_plugins|lib-.*|-.*)?", "cupy": "cupy.*"}
KERNEL = (
    "__global__ void {0}() {{}}\nint {0}_fails() {{ {0}<<<1, 1>>>(); return cudaGetLastError(); }}"
)
MAIN = """
#include <cstdio>
int a_fails(), b_fails();
int main() {
    int failed = a_fails() || b_fails() || cudaDeviceSynchronize();
    FILE *maps = fopen("/proc/self/maps", "r");
    for (int c; (c = getc(maps)) != EOF;) putchar(c);
    return failed;
}
"""


def run(*words, **options):
    return subprocess.run(list(map(str, words)), capture_output=True, text=True, **options)


def venv(name, framework, without="$^"):
    """With links to this Python's files. The packages that have no part in it are in `rest`."""
    run(sys.executable, "-m", "venv", "--without-pip", name, check=True)
    (packages,) = Path(name).absolute().glob("lib/*/site-packages")
    for path in PACKAGES.iterdir():
        if re.fullmatch(f"nvidia.*|{OWN[framework]}", path.name):
            run("cp", "-rs", path, packages, check=True)
    (packages / "rest.pth").write_text(f"import sys; sys.path.append({os.path.abspath('rest')!r})")
    for path in [*packages.iterdir(), *packages.glob("nvidia/*")]:
        if re.search(without, path.name):
            shutil.rmtree(path)
    return Path(name).absolute(), [f"{name}/bin/python", "-c", WORK[framework] + MAPS]


def program(name, a, b, *options):
    for part, code in (("a", a), ("b", b)):
        Path(f"{name}-{part}.cu").write_text(KERNEL.format(part))
        run("nvcc", "-c", f"{name}-{part}.cu", f"-gencode={code}", check=True)
    run("nvcc", "main.cu", f"{name}-a.o", f"{name}-b.o", "-o", name, *options, check=True)
    return Path(name).absolute(), [f"./{name}"]


def hollow(soname):
    """A directory with a stand-in for an older library, which lacks the symbols."""
    Path(folder := f"hollow-{soname}").mkdir()
    run("gcc", "-shared", "-xc", os.devnull, f"-Wl,-soname,{soname}", "-o", f"{folder}/{soname}")
    return os.path.abspath(folder)


def with_old_cudnn(environment, old):
    (packages,) = environment[0].glob("lib/*/site-packages")
    shutil.copytree(old, packages / "nvidia/cudnn/lib")
    (packages / "nvidia_cudnn_cu13-9.12.0.46.dist-info").mkdir()
    return environment


def pairs(old_cudnn):
    Path("rest").mkdir()
    for path in PACKAGES.iterdir():
        if not re.fullmatch("|".join(["nvidia.*", *OWN.values()]), path.name):
            Path("rest", path.name).symlink_to(path)
    Path("stub").mkdir()
    Path("stub/libcuda.so.1").symlink_to(TOOLKIT / "stubs/libcuda.so")
    Path("main.cu").write_text(MAIN)
    stub, link, blas = (
        os.path.abspath("stub"),
        *map(hollow, ("libnvJitLink.so.13", "libcublasLt.so.13")),
    )
    torch, jax, cupy = (venv(name, name) for name in WORK)
    yield from ((torch, path) for path in ("", TOOLKIT, link, old_cudnn, stub))
    yield from ((jax, path) for path in ("", TOOLKIT, link, blas))
    yield from ((cupy, path) for path in ("", link, stub))
    yield venv("torch-no-nccl", "torch", "nccl"), ""
    yield with_old_cudnn(venv("torch-old-cudnn", "torch", "cudnn"), old_cudnn), ""
    yield from ((venv(f"torch-no-{name}", "torch", name), "") for name in ("cusparselt", "nvshmem"))
    yield jax, stub
    yield venv("jax-no-cudnn", "jax", "cudnn"), ""
    yield venv("jax-no-plugin", "jax", "jax_cuda|jax_plugins"), ""
    sm80, sm90 = (f"arch=compute_{n},code=sm_{n}" for n in (80, 90))
    yield program("native", sm90, sm90), ""
    yield program("ptx", *["arch=compute_80,code=compute_80"] * 2), ""
    yield program("other", sm80, sm80), ""
    yield program("mixed", sm90, sm80), ""
    shared = program("shared", sm90, sm90, "-cudart=shared", "-Xlinker=--no-as-needed", "-lcufft")
    yield from ((shared, path) for path in (PACKAGES / "nvidia/cu13/lib", stub))


def compare(pair):
    (subject, command), path = pair
    audit = (sys.executable, "-m", "stackops", "audit", subject, "--format", "json")
    report = json.loads(run(*audit, "--library-path", path).stdout)
    variables = {"PATH": os.environ["PATH"], "XLA_PYTHON_CLIENT_PREALLOCATE": "false"}
    of_driver = os.environ.get("LD_LIBRARY_PATH", "")
    real = run(*command, env={**variables, "LD_LIBRARY_PATH": f"{path}:{of_driver}".strip(":")})
    mapped = {Path(each) for each in re.findall(r"/\S+\.so\S*", real.stdout)}
    found = [each for one in report["environments"] for each in one["libraries"] if each["path"]]
    predicted = {Path(each["path"]).resolve() for each in found}
    stems = {each.name.partition(".")[0] for each in predicted}
    wrong = sorted(map(str, (p for p in mapped - predicted if p.name.partition(".")[0] in stems)))
    runs = real.returncode == 0
    agrees = runs == (report["verdict"] in ("ok", "warn")) and not (runs and wrong)
    causes = sorted({each["cause"] for each in report["findings"]})
    print(
        f"{'agree ' if agrees else 'DIFFER'} {subject.name} [{Path(path).name}]:"
        f" {report['verdict']} {causes}; {'runs' if runs else 'fails'};"
        f" {len(mapped & predicted)} of {len(predicted)} mapped",
        *(() if agrees else (wrong, real.stderr[-400:])),
        flush=True,
    )
    return agrees


if __name__ == "__main__":
    old = os.path.abspath(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch, ThreadPoolExecutor(8) as pool:
        os.chdir(scratch)
        sys.exit(not all(list(pool.map(compare, list(pairs(old))))))
