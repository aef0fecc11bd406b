"""What was read from binaries and from a build's installed files."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .targets import GpuCode


class Making(NamedTuple):
    """What a binary was built with and for."""

    cpu: str | None = None
    #: The newest glibc whose symbols it needs.
    glibc: str | None = None
    is_program: bool = False
    needed: tuple[str, ...] = ()
    #: The CUDA series of its compiler or of its runtime, where the file tells.
    cuda: str | None = None
    #: It has the CUDA runtime linked in.
    has_runtime: bool = False


class Binary(NamedTuple):
    #: A member of a wheel is WHEEL!MEMBER.
    path: str
    code: GpuCode = GpuCode()
    #: Why its code is not known; completes "PATH ...".
    problem: str | None = None
    #: The user named this very file, so it is listed even without GPU code.
    named: bool = False
    #: The problem is one of access, and the file itself may be sound.
    unreadable: bool = False
    #: What to do about a file that is sound, but of a kind that is not read.
    cure: str = ""
    making: Making = Making()

    @classmethod
    def failed(cls, path: str, error: Exception, named: bool = False) -> Binary:
        if isinstance(error, OSError):
            return cls(path, GpuCode(), f"cannot be read: {error.strerror}", named, True)
        return cls(path, GpuCode(), str(error), named)


class MissingLibrary(NamedTuple):
    name: str
    needed_by: Sequence[str]
    #: False when a dependency has it, and it is not known whether the module adds that directory.
    certain: bool


@dataclass(frozen=True)
class Contents:
    """What a build's installed files show. It outranks what the build's variants promise."""

    #: By file, for the files that hold GPU code.
    code: Mapping[str, GpuCode] = field(default_factory=dict)
    #: Of an MPI; None when the files don't tell.
    infiniband: bool | None = None
    cuda_aware: bool | None = None
    binaries: int = 0
    damaged: Sequence[Binary] = ()
    #: None when its libraries were not looked for.
    missing: Sequence[MissingLibrary] | None = None
