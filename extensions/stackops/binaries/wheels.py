"""The binaries inside a wheel or another zip archive."""

from __future__ import annotations

import lzma
import shutil
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from typing import BinaryIO

from stackops.binaries.gpu_code import HEAD_BYTES, is_binary, read_gpu_code
from stackops.binaries.span import Damaged, Span
from stackops.compat.targets import GpuCode

MOST_BYTES = 16 << 30
# Real wheels expand 2 to 6 times. The ratio applies only where the result is large.
MOST_RATIO, RATIO_FROM_BYTES = 100, 256 << 20

_ZIP_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    RuntimeError,
    ValueError,
    OverflowError,
)


class TooLarge(Damaged):
    """An archive that expands past the limits."""


def _check_size(archive: zipfile.ZipFile, packed: int) -> None:
    # zipfile never yields more than a member declares, so the declared sizes are enough.
    size = sum(member.file_size for member in archive.infolist())
    if size > min(MOST_BYTES, max(RATIO_FROM_BYTES, MOST_RATIO * packed)):
        raise TooLarge(
            f"would expand to {size >> 20} MiB, past the limit for an archive"
            f" ({MOST_BYTES >> 30} GiB, or {MOST_RATIO} times its size); unpack it and audit that"
        )


def _member(archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> GpuCode | None:
    with archive.open(member) as packed:
        head = packed.read(HEAD_BYTES)
        if not is_binary(member.filename, head):
            return None
        with tempfile.TemporaryFile() as copy:
            copy.write(head)
            shutil.copyfileobj(packed, copy)
            copy.flush()
            return read_gpu_code(Span(copy.fileno(), copy.tell()))


def read_members(file: BinaryIO, packed: int) -> Iterator[tuple[str, GpuCode | Damaged]]:
    """Each binary's name, with its code or with what is wrong with it."""
    try:
        archive = zipfile.ZipFile(file)
    except _ZIP_ERRORS:
        raise Damaged("is truncated or damaged: its zip directory cannot be read") from None
    _check_size(archive, packed)
    for member in archive.infolist():
        try:
            if (code := _member(archive, member)) is not None:
                yield member.filename, code
        except Damaged as damage:
            yield member.filename, damage
        except _ZIP_ERRORS as error:
            yield member.filename, Damaged(f"is damaged: it cannot be unpacked ({error})")
