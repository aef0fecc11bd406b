"""Write text as Tcl words that stay text, and say which text a module program cannot handle."""

from __future__ import annotations

import re
from collections.abc import Iterable
from functools import lru_cache

_BARE = re.compile(r"[A-Za-z0-9_./:@+=,-]+")
# Octal, because \x takes any number of digits before Tcl 8.6.
_ESCAPES = {
    byte: f"\\{byte:03o}" for byte in range(256) if not 32 <= byte < 127 or chr(byte) in '"$[]\\{}'
}
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


@lru_cache(maxsize=1024)
def word(text: str) -> str:
    """One word or list element. It holds the text's UTF-8 bytes, which the modulefile decodes."""
    if _BARE.fullmatch(text):
        return text
    return '"' + text.encode().decode("latin-1").translate(_ESCAPES) + '"'


def words(texts: Iterable[str]) -> str:
    return "{" + " ".join(map(word, texts)) + "}"


def prose(text: str) -> str:
    """A line for users. Lmod puts it between Lua's [===[ and ]===], which it must not close."""
    return _CONTROL.sub("?", " ".join(text.split())).replace("]===", "] ===")


def value_fault(value: str) -> str | None:
    """Why no variable can hold this value, if none can."""
    if _CONTROL.search(value):
        return "a control character, or bytes that are not UTF-8"
    if '"' in value or "\\" in value:
        return "a double quote or a backslash, which Lmod cannot handle"
    if re.search("(?:^|:)~", value):
        return "a ~ for a home directory, which an unload would not find again"
    return "a space at its end, which Lmod drops" if value.endswith(" ") else None


def prefix_fault(prefix: str) -> str | None:
    return "a colon, which splits search paths" if ":" in prefix else value_fault(prefix)


def tcsh_trouble(prefix: str) -> str | None:
    """The module programs under which tcsh cannot load this prefix."""
    programs = [
        program
        for program, marks in (("Environment Modules", "["), ("Lmod", "{!"))
        if any(mark in prefix for mark in marks)
    ]
    return " or ".join(programs) or None
