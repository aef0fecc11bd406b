"""Keep the output of different machines apart: split it where that is certain, else refuse."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from stackops.base.errors import StackopsError
from stackops.base.ranges import HOST
from stackops.compat.facts import Facts
from stackops.compat.node import Sign, Symptom
from stackops.nodes import collector, parse, sightings
from stackops.nodes.evidence import Evidence, Sighting, Trust
from stackops.nodes.formats import smi_xml

_PROMPT = (
    r"(?m)^[> \t`]{0,16}(?:\([^)\n]{1,60}\) ){0,3}(?:[\w.-]{1,20}> )?\[?[\w.$-]{1,64}@"
    rf"({HOST})(?:[ :][^\n$#%]{{0,300}}?)?\]? ?[$#%](?: (.*))?$"
)
_SSH = rf"(?:sudo )?(?:ssh|rsh) (?:[\w.-]{{1,64}}@)?({HOST}) \S"
_RUNS_ELSEWHERE = r"\b(?:ssh|rsh|srun|qrsh|pbsdsh|kubectl|mpirun|ansible|for|cat)\b"
_PRINTS_AGAIN = r" -l|--loop|\bwatch |;|&&"
_REBOOT = r"(?m)[$#] (?:sudo )?(?:systemctl )?reboot[ \t]*$"
_SYSLOG = rf"(?m)^.{{0,40}}[0-9]:[0-9]{{2}}\S{{0,16}} ({HOST}) kernel: .*(?:NVRM|SXid).*\n?"
#: Where the output of a command starts, by its kind. A node has each kind once.
_STARTS = {
    "banner": r"NVIDIA-SMI [0-9]",
    "table": r"\| {0,4}0\.? {1,3}(?!N/A)[A-Z]",
    "query": r"NVSMI LOG",
    "xml": r"<nvidia_smi_log>",
    "list": r"GPU 0: ",
    "devices": r'Device 0: "',
    "module": r"NVRM version",
    "error": r"Failed to initialize NVML|NVIDIA-SMI has failed|No devices were found",
}
_DRIVER_DOWN = {Sign.NO_DRIVER, Sign.VERSION_MISMATCH, Sign.NO_DEVICES, Sign.SMI_FAILED}
_FAULTS = {
    *_DRIVER_DOWN,
    *(Sign.GPU_LOST, Sign.GPU_INIT_FAILED, Sign.GPU_ERROR, Sign.GPU_DEGRADED),
    *(Sign.MIG_EMPTY, Sign.FABRIC_DOWN, Sign.GPU_PROHIBITED, Sign.NO_LIBRARY),
}


def short_name(host: str) -> str:
    return host if host.replace(".", "").isdigit() else host.partition(".")[0].casefold()


def _by_prompt(text: str) -> Iterator[tuple[str | None, str]]:
    start, host = 0, None
    for prompt in re.finditer(_PROMPT, text) if "@" in text else ():
        yield host, text[start : prompt.start()]
        target = re.match(_SSH, prompt[2] or "")
        start, host = prompt.start(), target[1] if target else prompt[1]
    yield host, text[start:]


def _stretches(text: str) -> Iterator[tuple[str | None, str]]:
    """Each part of a text, with the host that a report, a log line or a prompt names for it."""
    for number, (is_report, part) in enumerate(collector.reports_and_rest(text)):
        if is_report:
            yield collector.host_of(part) or f"node{number // 2 + 1}", part
            continue
        if " kernel: " in part and len(set(re.findall(_SYSLOG, part))) > 1:
            yield from ((line[1], line[0]) for line in re.finditer(_SYSLOG, part))
            part = re.sub(_SYSLOG, "", part)
        yield from _by_prompt(part)


def _read(text: str, facts: Facts) -> Evidence:
    evidence = Evidence()
    parse.read(text, evidence, facts)
    return evidence


def _shows_a_machine(evidence: Evidence) -> bool:
    """A login node's nvcc, or an error that the user quotes, says nothing of whose GPUs it is."""
    faults = any(each.sign in _FAULTS for each in (*evidence.symptoms, *evidence.logged))
    has_hardware = evidence.running or evidence.present or evidence.value("driver")
    return bool(faults or has_hardware or evidence.collected or evidence.value("unreachable"))


def split(text: str, facts: Facts) -> dict[str | None, str]:
    """The text of each machine, if the text names several. None has what precedes every name."""
    names: dict[str | None, str | None] = {}
    parts: dict[str | None, list[str]] = {}
    for host, stretch in _stretches(text):
        parts.setdefault(names.setdefault(host and short_name(host), host), []).append(stretch)
    if len(parts.keys() - {None}) < 2:
        return {}
    texts = {host: "".join(stretches) for host, stretches in parts.items()}
    shown = {host: _read(own, facts) for host, own in texts.items()}
    if sum(_shows_a_machine(evidence) for host, evidence in shown.items() if host) < 2:
        return {}
    return {host: own for host, own in texts.items() if shown[host].recognised}


class _Reading(NamedTuple):
    """What one command showed."""

    kind: str
    #: Its file, or the report or the text around it.
    source: int
    #: The host that it certainly comes from.
    host: str | None
    evidence: Evidence

    @property
    def gpus(self) -> Sequence[Sighting]:
        return self.evidence.running[0] if self.evidence.running else ()

    @property
    def faults(self) -> set[Symptom]:
        return {each for each in self.evidence.symptoms if each.sign in _FAULTS}

    @property
    def driver(self) -> str | None:
        running = self.evidence.trust("driver") is Trust.RUNNING
        return self.evidence.value("driver") if running else None


def _starts(text: str) -> Iterator[tuple[int, str]]:
    """One search for each kind is many times faster than one for all of them."""
    for kind, start in _STARTS.items():
        yield from ((mark.start(), kind) for mark in re.finditer(start, text))


def _outputs(texts: Sequence[str]) -> Iterator[tuple[str, int, str | None, str]]:
    """The kind, source, host and text of each command's output."""
    for file, text in enumerate(texts):
        if smi_xml.is_alone(text):
            yield "xml", file, None, text
            continue
        for host, stretch in _stretches(text):
            if collector.starts_report(stretch):
                yield "report", -1 - file, host, stretch
                continue
            command = stretch.partition("\n")[0].rpartition("$")[2]
            if re.search(_RUNS_ELSEWHERE, command):
                host = None
            marks = sorted(_starts(stretch))
            lines = [stretch.rfind("\n", 0, place) + 1 for place, _ in marks]
            for (_, kind), start, end in zip(marks, lines, [*lines[1:], None]):
                yield kind, file, host, stretch[start:end]
                # What follows the command's own output was pasted there, from anywhere.
                if kind != "banner" and not re.search(_PRINTS_AGAIN, command):
                    host = None


def _is_one_machine(one: _Reading, other: _Reading) -> bool:
    if one.host and other.host:
        return short_name(one.host) == short_name(other.host)
    return bool({gpu.uuid for gpu in one.gpus if gpu.uuid} & {gpu.uuid for gpu in other.gpus})


def _have_other_gpus(one: _Reading, other: _Reading) -> bool:
    in_one_place = False
    for gpu in one.gpus:
        for twin in other.gpus:
            by_index = gpu.index is not None and gpu.index == twin.index
            if by_index or (gpu.bus and gpu.bus == twin.bus):
                in_one_place = True
                if not sightings.can_be_same(gpu, twin):
                    return True
    if one.kind != other.kind or not (one.gpus and other.gpus):
        return False
    # Only `nvidia-smi -i N` shows some of a node's GPUs, and it says how many there are.
    if any(each.evidence.attached_gpus > len(each.gpus) for each in (one, other)):
        return False
    has_places = all(gpu.where for gpu in (*one.gpus, *other.gpus))
    return len(one.gpus) != len(other.gpus) or (has_places and not in_one_place)


def _contradiction(earlier: _Reading, later: _Reading) -> str | None:
    if earlier.driver and later.driver and earlier.driver != later.driver:
        return f"one shows driver {earlier.driver} and another {later.driver}"
    if _have_other_gpus(earlier, later):
        return "they show different GPUs"
    if (
        earlier.kind == later.kind
        and earlier.gpus
        and later.gpus
        and earlier.faults != later.faults
    ):
        return "one shows a fault of a GPU that another does not show"
    # In one text, an error after a working nvidia-smi is how a failure is reported.
    for failed, working in [(earlier, later), (later, earlier)][: 1 + (earlier[1] != later[1])]:
        if {each.sign for each in failed.faults} & _DRIVER_DOWN and working.gpus:
            return "nvidia-smi fails in one and works in another"
    return None


def _distinct(readings: Sequence[_Reading]) -> list[_Reading]:
    """A command that was repeated for hours mostly showed the same."""
    return list(
        {
            (*each[:3], each.driver, repr(each.gpus), frozenset(each.faults)): each
            for each in readings
        }.values()
    )


def require_one(texts: Sequence[str], evidence: Evidence, facts: Facts, named: bool) -> None:
    """Refuse texts that contradict each other, unless they are certainly of one machine.

    `evidence` is what they gave together. It gets a note of each fault that a later output of the
    same machine no longer shows. `named` says that a parallel shell has named the machine.
    """
    outputs = list(_outputs(texts))
    kinds = Counter(kind for kind, *_ in outputs)
    if len(outputs) < 2 or kinds == {"banner": 1, "table": 1}:
        return
    named = named or (len(texts) == 1 and bool(re.search(_REBOOT, texts[0])))
    readings = _distinct([_Reading(*each[:3], _read(each[3], facts)) for each in outputs])
    for place, earlier in enumerate(readings):
        for later in readings[place + 1 :]:
            difference = _contradiction(earlier, later)
            if difference and not (named or _is_one_machine(earlier, later)):
                raise StackopsError(
                    f"it has the output of several machines, or of one machine at different times:"
                    f" {difference}. Save the output of each machine in a file of its own, and"
                    " name each file after --from."
                )
    now = {each.sign for each in evidence.symptoms}
    for sign, detail, gpu in sorted({f for each in readings for f in each.faults}, key=str):
        if sign not in now and sign is not Sign.NO_LIBRARY:
            fault = "nvidia-smi failed" if sign in _DRIVER_DOWN else detail
            evidence.note(Sign.EARLIER_FAULT, fault, gpu)
