"""Find the lines that show a failure, whichever program printed them."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence

from stackops.nodes.ticket.messages import line_at, quote

_EXCEPTION = r"\b\w{0,60}(?:Error|Exception)(?::|$)"
_CERTAIN = (
    rf"{_EXCEPTION}|\b(?:error|ERROR|[Ff]atal|FATAL|FAILED|FAIL|Abort|ABORT|PANIC)\b(?! :|[-=/_.]\w)"
    r"|Traceback \(most recent|terminate called|Segmentation fault|Bus error|Illegal instruction"
    r"|core dumped|\bAborted\b|\bKilled\b|Floating point exception|\bSIG(?:SEGV|ABRT|BUS|ILL|KILL|FPE)\b"
    r"|NCCL WARN|MPI_ABORT|MPI_ERR_|BAD TERMINATION|CANCELLED|oom.kill|[Ee]xited (?:with|on) "
    r"|undefined (?:symbol|reference)|[Aa]ssertion .{0,200} failed|command not found|=> not found"
    r"|No such file or directory|Permission denied|\bCU[A-Z]{2,8}_(?:STATUS|ERROR)_(?!SUCCESS)"
    r"|\bcudaError[A-Z]|^\[?[EF][0-9]{0,4} [\w:]|: [EF] [\w/]{1,200}\.cc:|Result = FAIL"
    r"|\b(?:[Ff]ailed|[Ff]ailure|Cannot|Could not(?! collect)|Couldn't|Unable to|[Tt]imed out)\b(?! :)"
)
#: These follow from another failure, which is the one to quote.
_AFTERMATH = r"Traceback|ChildFailed|srun: |[Ee]xit|FAILED|make|During handling|MPI_ABORT|SIGTERM"
#: Scripts and source code, and the node's own output, which has parsers of its own.
_NO_FAILURE = (
    r"^(?:raise|except|File \"|SBATCH|PBS|BSUB|\$ -|if |echo |[|+]|(?:MCA|mca)[ :]|[A-Z_a-z0-9]+=\S*$)"
    r"|%[sd]\b|^[^:]{1,60} : |^\[ ?[0-9]+\.[0-9]{6}\] (?!.*UCX)|^\[\w{3} \w{3} [0-9 :]{10,18}\] "
    r"| kernel: |NVRM|SXid| systemd\[|(?:clush|pdsh)[:@]|^ssh: |nvidia-smi|NVIDIA-SMI|NVML:|modinfo|modprobe"
    r"|device handle for|[Ff]abric ?[Mm]anager|Active: |\b(?:[Nn]o|0|without(?: any)?) (?:error|fail)"
)
#: A program that goes on after such a line has only warned.
_ONLY_WARNS = r"\bINFO\b|Warning|WARNING|\bwarning\b|^\[?[IW][0-9]{0,4} |: [IW] [\w/]{1,200}\.cc:"
#: In a sentence, these words announce an error, and are none.
_PROSE = r"\b(?:I|[Ww]e|[Mm]y|[Oo]ur|[Tt]his|[Tt]hese|following|same|get|gets|got|[Aa]n|[Tt]he) (?:\w+ ){0,3}error"
_COMPLAINT = (
    r"(?i)(?<!nothing )(?<!not )(?<!n't )(?<!never )(?<!no )(?<!longer )\b(?:hangs?|hanging|hung"
    r"|freezes?|frozen|stuck|stalls?|deadlocks?|crash(?:es|ed|ing)?|dies|died|segfaults?|aborts"
    r"|fails|failing|killed|(?:does|do|did|wo|ca|will|is|can) ?n[o']t (?:work|run|start|finish"
    r"|compile|build|(?:use|see|find|detect|recogni[sz]e)\w* (?:\w+ ){0,2}(?:gpu|cuda))"
    r"|stopped working|(?:runs?|running) (?:only )?on (?:the )?cpu|wrong results?|nans?)\b"
)
_MOST = 5
_MOST_LINES = 20_000


def _lines(text: str, known: Sequence[str], harmless: Sequence[str]) -> Iterator[tuple[int, str]]:
    """Each line with its rank, of which the lowest tells most."""
    certain, position, seen = re.compile(_CERTAIN, re.MULTILINE), 0, 0
    while seen < _MOST_LINES and (found := certain.search(text, position)):
        start, position = line_at(text, found.start())
        line, position = text[start:position], max(position, found.end())
        is_exception = re.search(_EXCEPTION, line)
        if any(each in line for each in known) or re.search(_NO_FAILURE, line):
            continue
        if not is_exception and any(each in line for each in harmless):
            continue
        if re.search(_ONLY_WARNS, line) or (found[0] == "error" and re.search(_PROSE, line)):
            continue
        seen += 1
        rank = 3 if re.search(_AFTERMATH, line) else 0 if is_exception else 1
        yield rank + (not re.search(r"(?i)cu[dbfs]|nccl|gpu", line)), quote(text, found.start())


def failures(text: str, known: Sequence[str], harmless: Sequence[str]) -> tuple[str, ...]:
    """`known` and `harmless` have the texts of the messages that need no other explanation."""
    ranked = sorted(_lines(text, known, harmless), key=lambda pair: pair[0])
    return tuple(dict.fromkeys(line for _, line in ranked))[:_MOST]


def complaint(text: str, harmless: Sequence[str]) -> str | None:
    """A sentence in which the user says that something does not work."""
    for found in re.finditer(_COMPLAINT, text):
        start, end = line_at(text, found.start())
        line = text[start:end]
        is_noise = any(each in line for each in harmless) or re.search(_ONLY_WARNS, line)
        if not is_noise and not re.search(_NO_FAILURE, line.replace("nvidia-smi", "")):
            return quote(text, found.start())
    return None
