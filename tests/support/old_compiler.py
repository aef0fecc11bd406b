"""The nearest obtainable compiler to gcc 4.8.5: conda-forge's gcc 7.5, set up to act like it.

It uses this system's C library and headers, as a gcc that the recipe builds does. Like 4.8.5, it
has the old C++ ABI and a libstdc++ that is older than the one the system's libraries need.
It always compiles with -O0, which makes the builds several times shorter.
"""

import subprocess

from support import tools

VERSION = "7.5.0"
#: For the description of a record of evidence.
NOTE = "In place of gcc 4.8.5, gcc 7.5 compiles with the old C++ ABI, and always with -O0."
_PACKAGES = (
    *("gcc_impl_linux-64", "gxx_impl_linux-64", "gfortran_impl_linux-64"),
    *("libstdcxx-ng", "libgcc-ng", "libgomp"),
)
_RUNTIME = ("libstdc++.so*", "libgcc_s.so*", "libgfortran.so*", "libquadmath.so*", "libgomp.so*")
_WRAPPER = """\
#!/bin/sh
[ "$1" = -print-multiarch ] && exec /usr/bin/gcc "$1"
exec {real} --sysroot=/ -B{prefix}/libexec -B{prefix}/lib -B/usr/lib/{multiarch} \\
    -idirafter /usr/include/{multiarch} "$@" -O0 -g0 {last}
"""
_LAST_OPTIONS = {"gcc": "", "g++": "-D_GLIBCXX_USE_CXX11_ABI=0", "gfortran": ""}


def external():
    """Its entry for `packages: gcc: externals:` in a spack.yaml."""
    conda = tools.conda("gcc-7", *(f"{name}={VERSION}" for name in _PACKAGES))
    prefix = conda / "for-this-system"
    if not (prefix / "bin/gfortran").exists():
        _wrap(conda, prefix)
    programs = {"c": "gcc", "cxx": "g++", "fortran": "gfortran"}
    compilers = {language: str(prefix / "bin" / name) for language, name in programs.items()}
    return {
        "spec": f"gcc@{VERSION} languages:=c,c++,fortran",
        "prefix": str(prefix),
        "extra_attributes": {"compilers": compilers},
    }


def _wrap(conda, prefix):
    for name in ("bin", "lib", "libexec"):
        (prefix / name).mkdir(parents=True)
    for name in ("as", "ld"):
        (prefix / "libexec" / name).symlink_to(f"/usr/bin/{name}")
    runtime = [path for pattern in _RUNTIME for path in (conda / "lib").glob(pattern)]
    for path in (*runtime, next(conda.rglob("libgfortran.spec"))):
        (prefix / "lib" / path.name).symlink_to(path)
    # conda's gcc adds all of conda's libraries, such as its zlib, to every program's search path.
    specs = next(conda.glob("lib/gcc/*/*/specs"))
    text = specs.read_text().replace(f"-rpath {conda}/lib", f"-rpath {prefix}/lib")
    (prefix / "lib/specs").write_text(text)
    multiarch = subprocess.check_output(["/usr/bin/gcc", "-print-multiarch"], text=True).strip()
    for name, last in _LAST_OPTIONS.items():
        real = conda / "bin" / f"x86_64-conda-linux-gnu-{name}"
        wrapper = prefix / "bin" / name
        wrapper.write_text(
            _WRAPPER.format(real=real, prefix=prefix, multiarch=multiarch, last=last)
        )
        wrapper.chmod(0o755)
