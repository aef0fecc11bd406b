"""Text that is safe inside XML, HTML and Markdown."""

from __future__ import annotations

import html
import re

from stackops.base.errors import printable

# No XML document may hold these, even escaped. Surrogates come from undecodable file names.
_FORBIDDEN = re.compile("[\ud800-\udfff\ufffe\uffff]")


def legal(text: str) -> str:
    return _FORBIDDEN.sub("?", printable(text))


def escape(text: str) -> str:
    """ASCII only, so that the document is right whatever the encoding of stdout."""
    return html.escape(legal(text)).encode("ascii", "xmlcharrefreplace").decode()


def escape_markdown(text: str) -> str:
    """One line that stays plain text in a paragraph, a list item or a table cell."""
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(legal(text).split()))
