"""The errors that CUDA programs print, by their wording or their constants."""

from __future__ import annotations

from stackops.compat.error_rules import cuda_errors_in
from stackops.compat.facts import Facts
from stackops.compat.node import Sign
from stackops.nodes.evidence import Evidence


def read(text: str, evidence: Evidence, facts: Facts) -> None:
    # A sample that passed afterwards shows that the error was cured.
    text = text[max(text.rfind("Result = PASS"), 0) :]
    for row in cuda_errors_in(text, facts, pasted=True):
        if row["status"] == "fail":
            evidence.note(Sign.CUDA_ERROR, row["runtime"])
