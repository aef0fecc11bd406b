"""Read users' files with clear errors, and write files whole or not at all."""

from __future__ import annotations

import codecs
import json
import os
from pathlib import Path
from typing import Any

from stackops.base.errors import StackopsError

MAX_TEXT_BYTES = 64 * 1024 * 1024

# UTF-32's marks first: one of them starts with UTF-16's.
_BYTE_ORDER_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def decode(data: bytes, errors: str = "strict") -> str:
    """Text in UTF-8, or in what its byte order mark says, with plain line ends."""
    encoding = next((name for mark, name in _BYTE_ORDER_MARKS if data.startswith(mark)), None)
    text = data.decode(encoding or "utf-8-sig", errors)
    return text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text


def read_bytes(path: Path, limit: int = MAX_TEXT_BYTES) -> bytes:
    """The content of a file or a pipe, refused when over `limit`."""
    try:
        with open(path, "rb") as file:
            size = os.fstat(file.fileno()).st_size
            # Asking for `limit` bytes would allocate that many for every small file.
            data = b"" if size > limit else file.read() if size else file.read(limit + 1)
    except OSError as error:
        raise StackopsError(f"cannot read {path}: {error.strerror}") from None
    if max(size, len(data)) > limit:
        raise StackopsError(f"{path} is over the limit of {limit >> 20} MiB for a text file")
    return data


def read_text(path: Path) -> str:
    try:
        text = decode(read_bytes(path))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise StackopsError(f"{path}, line {line}: not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise StackopsError(f"{path} is not UTF-8 text; it holds binary data")
    if not text.strip():
        raise StackopsError(f"{path} is empty")
    return text


def read_json(path: Path) -> Any:
    try:
        return json.loads(read_text(path))
    except json.JSONDecodeError as error:
        raise StackopsError(
            f"{path} is damaged: not valid JSON at line {error.lineno}, column {error.colno}"
            f" ({error.msg})"
        ) from None
    except (RecursionError, ValueError):
        raise StackopsError(f"{path} is damaged: nested too deeply, or a number too long") from None


def read_yaml(path: Path) -> Any:
    """A YAML file in which numbers stay text, so that an unquoted 9.10 is not 9.1."""
    from stackops.base import yaml_text

    return yaml_text.parse(read_text(path), str(path))


def write_whole(path: Path, content: str | bytes, mode: int | None = None) -> None:
    """Replace `path` in one step. `mode` defaults to the old file's, else the umask's."""
    data = content.encode() if isinstance(content, str) else content
    target = Path(os.path.realpath(path))
    draft = target.with_name(f".{target.name}.{os.getpid()}.part")
    try:
        if path.exists() and not path.is_file():
            path.write_bytes(data)  # a device or a pipe, such as /dev/stdout
            return
        if mode is None and target.exists():
            mode = target.stat().st_mode & 0o7777
        with open(draft, "wb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if mode is not None:
            draft.chmod(mode)
        draft.replace(target)
    except OSError as error:
        raise StackopsError(f"cannot write {path}: {error.strerror}") from None
    finally:
        if os.path.lexists(draft):
            draft.unlink()
