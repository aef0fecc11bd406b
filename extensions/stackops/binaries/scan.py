"""Read the GPU code of files and of whole trees."""

from __future__ import annotations

import os
import stat
from collections import deque
from collections.abc import Iterator, Sequence
from typing import BinaryIO

from stackops.base.errors import StackopsError
from stackops.binaries.gpu_code import HEAD_BYTES, is_binary, read_gpu_code
from stackops.binaries.span import Damaged, Span
from stackops.compat.contents import Binary

_ZIP = b"PK\x03\x04"
_WHEEL_SUFFIXES = (".whl", ".egg")
_KINDS = "executables, libraries, objects, fat binaries, cubins, .ptx files, wheels and directories"


def _in_zip(path: str, file: BinaryIO, size: int, named: bool) -> list[Binary]:
    from stackops.binaries import wheels

    try:
        members = [
            Binary(f"{path}!{name}", problem=str(found))
            if isinstance(found, Damaged)
            else Binary(f"{path}!{name}", found)
            for name, found in wheels.read_members(file, size)
        ]
    except wheels.TooLarge as refusal:
        if named:
            raise StackopsError(f"{path} {refusal}") from None
        raise
    if named and not any(member.code or member.problem for member in members):
        return [Binary(path, named=True)]
    return members


def _named_like_a_binary(path: str) -> bool:
    name = os.path.basename(path)
    return name.endswith((".so", ".a", ".cubin", ".fatbin", ".whl")) or ".so." in name


def read_file(path: str, named: bool = False) -> list[Binary]:
    """The binaries in one regular file: itself, the members of a wheel, or none."""
    try:
        with open(path, "rb") as file:
            span = Span(file.fileno(), os.fstat(file.fileno()).st_size)
            head = span.peek(0, HEAD_BYTES)
            if is_binary(path, head):
                return [Binary(path, read_gpu_code(span), named=named)]
            if head.startswith(_ZIP) and (named or path.endswith(_WHEEL_SUFFIXES)):
                return _in_zip(path, file, span.size, named)
            # A linker script is named like a library too, but it is text.
            if _named_like_a_binary(path) and (span.size < HEAD_BYTES or b"\0" in head):
                raise Damaged("is empty" if not head else "is damaged: it has no valid header")
    except (Damaged, OSError) as error:
        return [Binary.failed(path, error, named)]
    return []


def _in_tree(root: str, seen: set[tuple[int, int]]) -> Iterator[Binary]:
    """Each file once, under its real name if the tree has that: links are followed last."""
    real, links = [root], deque[str]()
    while real or links:
        path = real.pop() if real else links.popleft()
        try:
            info = os.stat(path)
            if (info.st_dev, info.st_ino) in seen:
                continue
            seen.add((info.st_dev, info.st_ino))
            if stat.S_ISREG(info.st_mode):
                yield from read_file(path)
            elif stat.S_ISDIR(info.st_mode):
                with os.scandir(path) as listing:
                    entries = sorted(listing, key=lambda entry: entry.name)
                real += [entry.path for entry in reversed(entries) if not entry.is_symlink()]
                links += [entry.path for entry in entries if entry.is_symlink()]
        except OSError as error:
            # A link to nothing holds no code.
            if isinstance(error, PermissionError) or not os.path.islink(path):
                yield Binary.failed(path, error)


def scan_paths(paths: Sequence[str]) -> list[Binary]:
    """Every binary in these files and trees. A damaged one is listed with its problem."""
    modes = {path: os.stat(path).st_mode for path in paths}
    seen: set[tuple[int, int]] = set()
    found: list[Binary] = []
    for path, mode in modes.items():
        if stat.S_ISDIR(mode):
            found += _in_tree(path, seen)
        elif stat.S_ISREG(mode):
            found += read_file(path, named=True)
        else:
            raise StackopsError(f"{path} is not a regular file; audit reads {_KINDS}")
    if not found and not any(map(stat.S_ISDIR, modes.values())):
        what = f"{paths[0]} is not" if len(modes) == 1 else "none of these files is"
        raise StackopsError(f"{what} a binary; audit reads {_KINDS}")
    return found
