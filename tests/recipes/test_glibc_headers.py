"""The headers that the cuda recipe adds, against the real headers of those C libraries."""

import subprocess

import pytest

from stackops.base import paths
from support import tools
from support.recipes import nvcc_12_9

pytestmark = pytest.mark.integration

FIXES = paths.ROOT / "packages/cuda/glibc"
MATH = """\
#include <cmath>
#include <cstdio>
__global__ void kernel(double *x) { *x = cospi(*x) + rsqrt(*x) + exp10(*x); }
int main() { std::printf("%g\\n", sinpi(0.5) + rsqrt(4.0) + exp10(1.0)); }
"""


def run(*command, **options):
    return subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)


@pytest.mark.parametrize("glibc", ["2.28", "2.34"], ids=["AlmaLinux 8", "AlmaLinux 9"])
def test_an_old_nvcc_is_shown_no_float128(glibc):
    """No nvcc before 11 can be downloaded, so this reads what its preprocessor would hand it."""
    prefix = tools.conda(f"sysroot-{glibc}", f"sysroot_linux-64={glibc}")
    gxx = ("g++", f"--sysroot={prefix}/x86_64-conda-linux-gnu/sysroot", "-xc++", "-nostdinc++", "-")
    source = "#include <math.h>\n#include <stdlib.h>\ndouble f(void) { return HUGE_VAL + NAN; }\n"
    fix = f"-I{FIXES}/float128"

    def text(*options):
        return run(*gxx, "-E", "-P", *options, input=source, check=True).stdout

    assert "__float128" in text("-D__CUDACC__")
    assert not [word for word in ("__float128", "__TC__") if word in text("-D__CUDACC__", fix)]
    compiled = run(*gxx, "-fsyntax-only", "-Wall", "-Werror", "-D__CUDACC__", fix, input=source)
    assert compiled.returncode == 0, compiled.stderr
    assert text(fix).split() == text().split(), "other programs must see glibc as it is"


@pytest.mark.slow
def test_cuda_12_9_compiles_with_the_glibc_of_debian_13(tmp_path):
    headers = tools.debian_suite("glibc-2.41", "trixie", "libc6-dev") / "usr/include"
    (tmp_path / "math.cu").write_text(MATH)
    glibc = f"-isystem,{headers}/x86_64-linux-gnu,-isystem,{headers}"
    nvcc = (nvcc_12_9(), "-arch=sm_90", "-Xcompiler", glibc, "-c", "math.cu")
    assert 'previous function "cospi"' in run(*nvcc, cwd=tmp_path).stderr
    fixed = run(*nvcc, f"-I{FIXES}/c23_math", cwd=tmp_path)
    assert fixed.returncode == 0, fixed.stderr
