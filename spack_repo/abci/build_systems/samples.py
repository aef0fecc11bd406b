"""What NVIDIA's samples and the SDK before them share.

PREFIX/samples holds the sources, with Makefiles set to this stack's toolkit and compilers, so
that any copy builds with a plain `make`. PREFIX/bin holds the programs that were asked for.
"""

import os
import re
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Optional

from spack.package import (
    EnvironmentModifications,
    Executable,
    InstallError,
    SkipTest,
    depends_on,
    join_path,
    variant,
    which,
)
from spack_repo.builtin.build_systems.generic import Package

from .cuda import skip_without_gpu

from stackops.sources.samples import tree_in  # isort: skip
from stackops.spack_adapter.toolkits import inspect_nvcc  # isort: skip

#: From a variable's value as shipped to the one to write.
Setting = Callable[[str], str]

_ASSIGNMENT = re.compile(
    r"^([ \t]*(?:export[ \t]+)?(?P<name>\w+)[ \t]*[?:]?=[ \t]*)(?P<value>[^\r\n]*)", re.M
)


def fixed(value: str) -> Setting:
    return lambda shipped: str(value)


def compiler(usual: str, path: str) -> Setting:
    """Keeps the flags after the compiler's name, and leaves cross compilers alone."""
    return lambda shipped: (
        path + shipped[len(usual) :] if shipped.split()[:1] == [usual] else shipped
    )


def set_makefiles(tree: str, settings: Mapping[str, Setting]) -> None:
    def assign(line: re.Match[str]) -> str:
        setting = settings.get(line["name"])
        return line[1] + setting(line["value"]) if setting else line[0]

    for path in (*Path(tree).rglob("Makefile"), *Path(tree).rglob("*.mk")):
        shipped = path.read_bytes().decode("latin-1")
        if (text := _ASSIGNMENT.sub(assign, shipped)) != shipped:
            path.unlink()  # it may be read-only, or a link into the toolkit
            path.write_bytes(text.encode("latin-1"))


def find_installation(program: str) -> Optional[tuple[Path, str]]:
    """The prefix of a deviceQuery that lies in PREFIX/bin or in the tree, and its CUDA series.

    That is of the toolkit which holds the samples, else of the one that their Makefiles name.
    """
    prefix = next((p for p in Path(program).parents if (tree_in(p) / "Makefile").exists()), None)
    if prefix is None:
        return None
    makefiles = (*tree_in(prefix).glob("C/common/common.mk"), *tree_in(prefix).rglob("Makefile"))
    texts = (path.read_text(errors="replace") for path in makefiles)
    found = (re.search(r'(?m)^CUDA_(?:INSTALL_)?PATH\s*\?=\s*"?([^"\s]+)', text) for text in texts)
    named = next((match[1] for match in found if match), prefix)
    for nvcc in (Path(place, "bin", "nvcc") for place in (prefix, named)):
        if nvcc.exists() and (toolkit := inspect_nvcc(nvcc)):
            return prefix, ".".join(toolkit.version.split(".")[:2])
    return None


def programs_variant(default: str) -> None:
    variant(
        "programs",
        default=default,
        values=str,
        multi=True,
        description="The samples to build into PREFIX/bin, by their folders' names, or all",
    )


class SampleTree(Package):
    executables = ["^deviceQuery$"]
    sanity_check_is_file = ["samples/Makefile"]
    # The driver's library comes with the node.
    unresolved_libraries = ["libcuda.so.*"]

    depends_on("c", type="build")
    depends_on("cxx", type="build")
    depends_on("gmake", type="build")
    depends_on("system-shell-tools", type="build")

    @property
    def tree(self) -> str:
        return str(tree_in(Path(self.prefix)))

    @property
    def programs(self) -> list[str]:
        return [name for name in self.spec.variants["programs"].value if name != "all"]

    def sample_folder(self, tree: str, name: str) -> str:
        folders = sorted(path.parent for path in Path(tree).rglob(f"{name}/Makefile"))
        if not folders:
            raise InstallError(f"{self.name}@{self.version} has no sample called {name}")
        return str(folders[0])

    def working_copy(self, folder: str) -> str:
        shutil.copytree(self.tree, folder, symlinks=True)
        return os.path.abspath(folder)

    def built_program(self, tree: str, name: str) -> Optional[Path]:
        return next((p for p in Path(tree).rglob(f"release/{name}") if p.is_file()), None)

    def install_programs(self, tree: str, promised: list[str]) -> None:
        """A Makefile that misses a library or a compiler only warns, and builds nothing."""
        if waived := [name for name in promised if not self.built_program(tree, name)]:
            raise InstallError(
                f"make did not build {', '.join(waived)}; its log says what it lacks"
            )
        os.makedirs(self.prefix.bin, exist_ok=True)
        for path in Path(tree).rglob("release/*"):
            if path.is_file() and "bin" in path.relative_to(tree).parts:
                shutil.copy2(path, self.prefix.bin)

    def make_samples(self, tree: str, names: list[str], make: Executable) -> None:
        for name in names:
            make("-C", self.sample_folder(tree, name))

    def setup_run_environment(self, env: EnvironmentModifications) -> None:
        env.set("NVSDKCUDA_ROOT", self.tree)

    def run_on_gpu(self, name: str) -> str:
        program = str(self.built_program(self.tree, name) or join_path(self.prefix.bin, name))
        if name not in self.programs and not os.path.exists(program):
            raise SkipTest(f"needs programs={name}")
        skip_without_gpu()
        # Without the option, the SDK's programs wait for a key at the end.
        output: str = Executable(program)("-noprompt", output=str, error=str.split, timeout=300)
        return output

    def test_copy_builds(self) -> None:
        """a copy of the sources builds deviceQuery with a plain make"""
        tree = self.working_copy("copy")
        self.make_samples(tree, ["deviceQuery"], which("make", required=True))
        assert self.built_program(tree, "deviceQuery"), "make built no deviceQuery"

    def test_device_query(self) -> None:
        """deviceQuery finds a GPU through this release's runtime"""
        output = self.run_on_gpu("deviceQuery")
        wanted = rf"Runtime Version = {re.escape(str(self.version.up_to(2)))}, NumDevs = [1-9]"
        assert re.search(wanted, output), f"expected '{wanted}', found:\n{output}"
