"""Libraries to link against in place of the driver's, which a build host may not have.

NVIDIA's installer brings them. A toolkit made from wheels has none, so they are compiled from the
declarations in its headers.
"""

import re
from pathlib import Path

from spack.package import Executable, PackageBase, symlink

#: Each library's header, its functions, and the error that they return: "no driver here".
_LIBRARIES = {
    "libcuda": ("cuda.h", r"\bCUresult\s+(?:CUDAAPI\s+)?(cu\w+)\s*\(", 34),
    "libnvidia-ml": ("nvml.h", r"(?:\bnvmlReturn_t|\*)\s*(?:DECLDIR\s+)?(nvml\w+)\s*\(", 9),
}


def compile_stubs(compiler: str, toolkit: Path, folder: Path) -> None:
    """Write into `folder` a stub for each of the driver's headers that the toolkit has."""
    cc = Executable(compiler)
    folder.mkdir(parents=True, exist_ok=True)
    for library, (name, declaration, error) in _LIBRARIES.items():
        header = toolkit / "include" / name
        if not header.exists():
            continue
        # Macros give many functions a second name, such as cuMemAlloc_v2.
        texts = [header.read_text(errors="replace")] + [
            cc("-E", "-P", *flags, f"-I{header.parent}", str(header), output=str)
            for flags in ((), ("-DCUDA_API_PER_THREAD_DEFAULT_STREAM",))
        ]
        functions = sorted({each for text in texts for each in re.findall(declaration, text)})
        if library == "libnvidia-ml":
            functions = sorted({*functions, "nvmlInit"})  # configure scripts look for this old name
        source = folder / f"{library}.c"
        source.write_text(
            "".join(f"int {each}(void) {{ return {error}; }}\n" for each in functions)
        )
        stub = str(folder / f"{library}.so")
        cc("-shared", "-fPIC", f"-Wl,-soname,{library}.so.1", str(source), "-o", stub)
        source.unlink()


def stub_folder(package: PackageBase) -> str:
    """A folder for `-L` with the stubs of the toolkit that `package` is built with."""
    toolkit = Path(package.spec["cuda"].prefix)
    for pattern in ("lib64/stubs", "lib/stubs", "targets/*/lib/stubs", "lib/*-linux-gnu/stubs"):
        for stub in sorted(toolkit.glob(f"{pattern}/libcuda.so")):
            return str(stub.parent)
    folder = Path(package.stage.path, "driver-stubs")
    if not folder.exists():
        compile_stubs(package["c"].cc, toolkit, folder)
    return str(folder)


def loadable_stub_folder(package: PackageBase) -> str:
    """A folder for a build's LD_LIBRARY_PATH, where configure runs a program that it linked."""
    folder = Path(package.stage.path, "loadable-stubs")
    if not folder.exists():
        folder.mkdir(parents=True)
        symlink(str(Path(stub_folder(package), "libcuda.so")), str(folder / "libcuda.so.1"))
    return str(folder)
