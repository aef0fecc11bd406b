"""Join what several commands said of the same GPUs into one list."""

from __future__ import annotations

from collections.abc import Sequence

from stackops.nodes.evidence import MOST_GPUS, Evidence, Sighting

_DETAILS = ("bus", "pci_id", "cc", "chip", "architecture", "brand", "uuid")


def _is_vague(name: str | None) -> bool:
    return not name or name.endswith(("...", "Graphics Device"))


def _names_agree(one: str | None, other: str | None) -> bool:
    if not one or not other or "Graphics Device" in one + other:
        return True
    short, long = sorted((one, other), key=lambda name: (not name.endswith("..."), len(name)))
    short, long = (name.removeprefix("NVIDIA ") for name in (short, long))
    return (long + " ").startswith(short[:-3] if short.endswith("...") else short + " ")


def can_be_same(one: Sighting, other: Sighting) -> bool:
    differ = (one.uuid and other.uuid and one.uuid != other.uuid) or (
        one.bus and other.bus and one.bus != other.bus
    )
    return not differ and _names_agree(one.name, other.name)


def _counterpart(gpu: Sighting, place: int, others: Sequence[Sighting]) -> Sighting | None:
    if gpu.bus and all(other.bus for other in others):
        return next((other for other in others if other.bus == gpu.bus), None)
    alike = [other for other in others if _names_agree(gpu.name, other.name)]
    if gpu.index is not None and all(other.index is not None for other in others):
        return next((other for other in alike if other.index == gpu.index), None)
    # CUDA orders GPUs by speed and nvidia-smi by bus, so a place decides only between like names.
    if exact := [other for other in alike if other.name == gpu.name and gpu.name]:
        alike = exact
    if len({(other.name, other.cc) for other in alike}) == 1:
        return Sighting(**{**vars(alike[0]), "bus": None, "uuid": None})
    return others[place] if place < len(others) and others[place] in alike else None


def _fill(gpu: Sighting, other: Sighting) -> None:
    if _is_vague(gpu.name) and not _is_vague(other.name):
        gpu.name = other.name if not gpu.name or gpu.name.endswith("...") else gpu.name
    gpu.name = gpu.name or other.name
    for detail in _DETAILS:
        if getattr(gpu, detail) is None:
            setattr(gpu, detail, getattr(other, detail))


def present(evidence: Evidence) -> list[Sighting]:
    """The GPUs in the machine, whether they run or not."""
    by_bus: dict[str, Sighting] = {}
    for gpu in evidence.present:
        if gpu.bus:
            _fill(by_bus.setdefault(gpu.bus, gpu), gpu)
    return (list(by_bus.values()) or evidence.present)[:MOST_GPUS]


def running(evidence: Evidence, in_machine: Sequence[Sighting]) -> list[Sighting]:
    """The GPUs that the driver runs: the longest list, completed from the others."""
    lists = evidence.running[-16:]
    if not lists:
        return []
    gpus = max(lists, key=lambda gpus: (len(gpus), all(gpu.bus for gpu in gpus)))
    for others in (*reversed(lists), in_machine):
        if others and others is not gpus:
            for place, gpu in enumerate(gpus):
                if other := _counterpart(gpu, place, others):
                    _fill(gpu, other)
    return gpus
