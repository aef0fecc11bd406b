"""Undo what terminals, mail, Markdown and web pages do to a command's output."""

from __future__ import annotations

import re

from stackops.nodes import process_names

_ESCAPES = r"(?:\x1b|\^\[|␛)(?:\[[0-?]{0,32}[ -/]?[@-~]|\][^\x07\x1b\n]{0,256}\x07|[()][0-9A-B])"
_PAGE = 8192
_OF_INTEREST = ("NVRM", "NVIDIA", "nvidia", "GPU", "CUDA", "cuda", "10de", "MCA", "mca:", "Xid")
_LOOKALIKES = {
    **dict.fromkeys([*range(9), 11, 12, *range(14, 32), *range(127, 160)]),
    **dict.fromkeys([0xAD, *range(0x200B, 0x2010), *range(0x202A, 0x202F), 0x2060, 0xFEFF]),
    **dict.fromkeys([0xA0, *range(0x2000, 0x200B), 0x202F, 0x3000], " "),
    **dict.fromkeys(map(ord, "│┃║¦"), "|"),
    **dict.fromkeys(map(ord, "‐‑–—−─"), "-"),
    **dict.fromkeys(map(ord, "‘’"), "'"),
    **dict.fromkeys(map(ord, "“”"), '"'),
    ord("…"): "...",
    # The full-width forms of ASCII, which Japanese and Chinese keyboards type.
    **{code: chr(code - 0xFEE0) for code in range(0xFF01, 0xFF5F)},
}


def plain(text: str) -> str:
    """Without process names, colours, a log's times, typography and HTML's escapes."""
    text = process_names.removed(text)
    if "\x1b" in text or ("^" in text and "^[" in text) or "␛" in text:
        text = re.sub(_ESCAPES, "", text)
    if "Z " in text:  # the time that a CI log puts before each line
        text = re.sub(r"(?m)^[0-9-]{10}T[0-9:.]{8,18}Z ", "", text)
    if "&" in text and re.search(r"&(lt|gt|nbsp|quot|#x?[0-9]{2,4});", text):
        import html

        text = process_names.removed(html.unescape(re.sub(r"(?i)<br ?/?>", "\n", text)))
    return text if text.isascii() else process_names.removed(text.translate(_LOOKALIKES))


def unquoted(text: str) -> str:
    """Each line without its quoting and indentation, and with single spaces. Tabs stay."""
    if "\\" in text:
        text = re.sub(r"\\([-_*|.\[\]()+#<>=!~])", r"\1", text)
    text = text.translate(_LOOKALIKES).replace("`", "").replace("**", "")
    if "  " in text:
        text = re.sub("  +", " ", text)
    lines = (line.lstrip("># \t").rstrip() for line in text.split("\n"))
    return "\n".join(filter(None, lines))


def without_tabs(text: str) -> str:
    return re.sub("[ \t]+", " ", text) if "\t" in text else text


def pages_of_interest(text: str) -> str:
    """A long log without the stretches that say nothing of GPUs."""
    kept, start = [], 0
    while start < len(text):
        end = text.find("\n", start + _PAGE) + 1 or len(text)
        page = text[start:end]
        if any(word in page for word in _OF_INTEREST):
            kept.append(page)
        start = end
    return "".join(kept)
