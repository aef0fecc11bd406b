"""An answer that staff can send to the user as it is. It asks for nothing that needs root."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stackops.base import wrapping
from stackops.base.errors import printable
from stackops.compat.finding import Finding
from stackops.report import grouping
from stackops.report.record import Report

_WIDTH = 78
_WHOSE = {
    "node": "The problem is on our side, in the node.",
    "stack": "The problem is on our side, in the software that we provide.",
    "environment": "The problem is in your software environment.",
    "job": "The problem is in the job, and not in the node.",
}
_OPENINGS = {
    "fail": "We have found the cause.",
    "unknown": "We cannot tell the cause yet.",
    "warn": "Your program can run, but we have found something that you should know.",
    "ok": "What you sent shows no fault.",
}
_ASK = (
    "Please run this inside the job, in place of your program, and send us the file:"
    " `stackops collect --user > report.txt`."
)
_OURS = "You do not need to change anything. We will look into it."


def _sentence(text: str) -> str:
    """A name such as torch or nvcc keeps its small letter."""
    is_word = re.match(r"(?:the|an?|this|it|no|only|another|your|programs|driver) ", text)
    return (text[0].upper() + text[1:] if is_word else text) + "."


def _paragraphs(finding: Finding, report: Report) -> Iterator[str]:
    whose = _WHOSE.get(finding.whose or "", "") if finding.status == "fail" else ""
    where = f" on {', '.join(finding.nodes[:8])}" * (len(report.nodes) > 1)
    yield f"{whose} {_sentence(finding.message + where)}".lstrip()
    if finding.quote:
        yield f"This is the line that we mean:\n\n{wrapping.VERBATIM}{finding.quote}"
    if finding.for_user:
        yield finding.for_user
    elif finding.status == "unknown":
        yield _ASK
    elif finding.whose == "node" and finding.status == "fail":
        yield f"{_OURS} Until then, please submit the job again, so that it gets another node."
    elif finding.status == "fail":
        yield _OURS


def render(report: Report) -> str:
    findings = grouping.worst_first(report.findings)
    shown = [each for each in findings if each.status == report.verdict != "ok"]
    # A user is not told of the site's other builds while the ticket has a cause of its own.
    shown = [each for each in shown if not (each.build and each.build.spec)] or shown[:1]
    shown += [each for each in findings if each.cause == "harmless-message"]
    paragraphs = ["Hello,", f"Thank you for your message. {_OPENINGS[report.verdict]}"]
    paragraphs += dict.fromkeys(text for each in shown for text in _paragraphs(each, report))
    paragraphs += ["Please write again if you need more help.", "Kind regards"]
    # A command after a colon gets a line of its own, from which it can be copied.
    text = re.sub(r": `([^`]+)`\.? ?", rf":\n\n{wrapping.VERBATIM}\1\n\n", "\n\n".join(paragraphs))
    lines = (
        line for each in text.split("\n") for line in wrapping.wrap(printable(each), _WIDTH) or [""]
    )
    return re.sub("\n{3,}", "\n\n", "\n".join(lines)) + "\n"
