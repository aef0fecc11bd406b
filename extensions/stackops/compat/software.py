"""A user's own environment, whether it was read from a ticket or from disk."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal, NamedTuple

from .targets import GpuCode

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

    def named(self, *starts: str) -> list[Package]:
        return [package for package in self.packages if package.name.startswith(starts)]

    def framework(self, name: str) -> Framework | None:
        return next((each for each in self.frameworks if each.name == name), None)
