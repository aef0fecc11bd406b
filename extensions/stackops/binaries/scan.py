"""Read the GPU code of a file."""

from __future__ import annotations

import os
from typing import BinaryIO

from stackops.base.errors import StackopsError
from stackops.binaries.gpu_code import HEAD_BYTES, is_binary, read_gpu_code
from stackops.binaries.making import making_of
from stackops.binaries.span import Damaged, Span
from stackops.compat.contents import Binary

ZIP = b"PK\x03\x04"
WHEEL_SUFFIXES = (".whl", ".egg")


def _in_zip(path: str, file: BinaryIO, size: int, named: bool) -> list[Binary]:
    from stackops.binaries import wheels

    try:
        members = list(wheels.read_members(path, file, size, read_binary))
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


def read_binary(path: str, span: Span, named: bool = False) -> Binary | None:
    """None if it is no binary. `path` is only its name in reports."""
    try:
        head = span.peek(0, HEAD_BYTES)
        if is_binary(path, head):
            code = read_gpu_code(span)
            return Binary(path, code, named=named, making=making_of(path, span, code, named))
        # A linker script is named like a library too, but it is text.
        if _named_like_a_binary(path) and (span.size < HEAD_BYTES or b"\0" in head):
            raise Damaged("is empty" if not head else "is damaged: it has no valid header")
    except (Damaged, OSError) as error:
        return Binary.failed(path, error, named)
    return None


def read_file(path: str, named: bool = False) -> list[Binary]:
    """The binaries in one regular file: itself, the members of a wheel, or none."""
    try:
        with open(path, "rb") as file:
            span = Span(file.fileno(), os.fstat(file.fileno()).st_size)
            if span.peek(0, len(ZIP)) == ZIP and (named or path.endswith(WHEEL_SUFFIXES)):
                return _in_zip(path, file, span.size, named)
            return list(filter(None, [read_binary(path, span, named)]))
    except (Damaged, OSError) as error:
        return [Binary.failed(path, error, named)]
