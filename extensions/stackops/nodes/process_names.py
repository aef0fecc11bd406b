"""Take the names of users' processes out of nvidia-smi's output.

Any user chooses these names, so one must never be read as a mark, a version or an error.
"""

from __future__ import annotations

import re

# Each pattern allows for what a mail or a parallel shell puts before a line.
_IN_XML = r"(<process_name>)(?s:.{0,8192}?)(</process_name>[ \t]*$|\Z)"
_IN_TABLE = (
    r"(\|[ \t]*[0-9]{1,3}(?:[ \t]+(?:N/A|[0-9]{1,3})){0,2}[ \t]+[0-9]{1,10}"
    r"[ \t]+[CGMO](?:\+[CG])?[ \t]).*()"
)
_IN_QUERY = r"(Process ID[ \t]*: [0-9]+.*\n(?:.*Type[ \t]*:.*\n)?[^\n]{0,300}?Name[ \t]*:).*()"
_CSV_HEADER = r"(?:pid, ?(?:process_)?name|process_name,|, ?process_name|--query-compute-apps)"
_IN_CSV = rf"({_CSV_HEADER}.*\n)(?:.*(?:^|[ ,])[0-9]{{1,10}}, .*\n?)+()"


def removed(text: str) -> str:
    for mark, pattern in (
        ("<process_name>", _IN_XML),
        ("MiB", _IN_TABLE),
        ("Process ID", _IN_QUERY),
        ("pid", _IN_CSV),
    ):
        # Looking for the rows of a table in a fleet's XML would take as long as reading it.
        if mark in text and not (pattern is not _IN_XML and text.startswith("<?xml")):
            text = re.sub(pattern, r"\1\2", text, flags=re.MULTILINE)
    return text
