"""A user's own environment, whether it was read from a ticket or from disk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .contents import Binary
from .libcuda import Libcuda
from .targets import GpuCode

Kind = Literal["ticket", "venv", "conda", "image", "wheel", "prefix", "binary"]
Installer = Literal["pip", "conda"]

TITLES = {"torch": "PyTorch", "tensorflow": "TensorFlow", "jax": "JAX", "cupy": "CuPy"}


class Package(NamedTuple):
    #: In lower case, with dashes.
    name: str
    version: str = ""
    #: A wheel's local version, such as cu128, or conda's build string.
    build: str = ""
    installer: Installer = "pip"

    @property
    def label(self) -> str:
        local = f"+{self.build}" if self.build and self.installer == "pip" else ""
        return f"{self.name} {self.version}{local}".rstrip()


class Framework(NamedTuple):
    #: A key of TITLES.
    name: str
    package: Package
    #: The CUDA series that it was built with. None if it has no CUDA, or if that is not known.
    cuda: str | None = None
    cpu_only: bool = False
    #: Empty if that is not known, or if it compiles its kernels as it runs.
    code: GpuCode = GpuCode()
    lowest_cc: str | None = None
    cudnn: str | None = None
    #: The NCCL that it was built with, where its files say.
    nccl: str | None = None
    #: Its name does not say which build it is, so the one that pip takes by default is assumed.
    assumed: bool = False

    @property
    def label(self) -> str:
        return self.package.label


class SiteModule(NamedTuple):
    """A module that a remedy can name."""

    name: str
    package: str
    version: str


class Library(NamedTuple):
    """A CUDA library that a framework or a program would load."""

    name: str
    #: The label of what loads it.
    user: str
    #: None if the loader would not find it.
    path: str | None = None
    version: str | None = None
    #: The environment's own copy, if another is loaded in its place, and that copy's version.
    hides: str | None = None
    own_version: str | None = None
    #: A symbol that is needed, which the own copy has and this one lacks.
    lacks: str | None = None
    #: Its user can do without it.
    optional: bool = False


class Program(NamedTuple):
    """A binary that uses CUDA, and is neither NVIDIA's nor a framework's."""

    binary: Binary
    #: The CUDA series of the runtime that it uses, if that is known.
    cuda: str | None = None
    #: The package that brought it, and whether others built that for any machine.
    package: Package | None = None
    published: bool = False


@dataclass(frozen=True)
class Software:
    packages: tuple[Package, ...] = ()
    frameworks: tuple[Framework, ...] = ()
    #: The CUDA series that modules, variables or nvcc provide from outside, each with its source.
    toolkits: tuple[tuple[str, str], ...] = ()
    modules: tuple[str, ...] = ()
    #: LD_LIBRARY_PATH. None if it is not known.
    library_path: tuple[str, ...] | None = None
    #: The paths of libraries that are known to load.
    loaded: tuple[str, ...] = ()
    #: x86_64 or aarch64, if it is known.
    machine: str | None = None
    site_modules: tuple[SiteModule, ...] = ()

    # Only files tell the rest.
    path: str = ""
    kind: Kind = "ticket"
    programs: tuple[Program, ...] = ()
    libraries: tuple[Library, ...] = ()
    #: The other libraries that the loader would not find, each with the label of what needs it.
    unresolved: tuple[tuple[str, str], ...] = ()
    #: The CUDA series of NVIDIA's own libraries in it, each with a file or a package that shows it.
    runtimes: tuple[tuple[str, str], ...] = ()
    #: Every binary that was read, and each part that could not be, with its problem.
    files: tuple[Binary, ...] = ()
    #: Every binary in it, if they were all asked for. They are listed, and not judged.
    listed: tuple[Binary, ...] = ()
    #: The libcuda.so.1 that its library path puts before the node's.
    libcuda: Libcuda | None = None
    #: The newest glibc that its frameworks need, and the one that an image brings.
    glibc_needed: str | None = None
    own_glibc: str | None = None

    def named(self, *starts: str) -> list[Package]:
        return [package for package in self.packages if package.name.startswith(starts)]

    def framework(self, name: str) -> Framework | None:
        return next((each for each in self.frameworks if each.name == name), None)
