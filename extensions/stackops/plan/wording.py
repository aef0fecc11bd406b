"""The sentences about a plan that the text and the change request share."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from stackops.base import ranges
from stackops.base.messages import counted
from stackops.plan.drivers import DriverEffects
from stackops.plan.plan import ModuleChanges, Solution
from stackops.plan.releases import Newest

_LONGEST_RANGE = 120


def some(items: Sequence[str], most: int) -> str:
    more = len(items) - most
    return ", ".join(items[:most]) + (f" and {more:,} more" if more > 0 else "")


def places(nodes: Sequence[str]) -> str:
    folded = ranges.fold(nodes)
    return folded if len(folded) <= _LONGEST_RANGE else counted(len(nodes), "node")


def _span(series: Sequence[str]) -> str:
    return ", ".join(series) if len(series) < 4 else f"{series[0]} to {series[-1]}"


def driver_change(effects: DriverEffects) -> Iterator[str]:
    gains = [f"CUDA {_span(effects.toolkits_gained)}"] if effects.toolkits_gained else []
    if part := effects.toolkits_gained_in_part:
        gains.append(f"CUDA {_span(part)} through minor-version compatibility")
    losses = [f"CUDA {_span(effects.toolkits_lost)}"] if effects.toolkits_lost else []
    gains += [f"{', '.join(effects.gpus_gained)} GPUs"] if effects.gpus_gained else []
    losses += [f"{', '.join(effects.gpus_lost)} GPUs"] if effects.gpus_lost else []
    yield f"gains {'; '.join(gains) or 'no toolkit or GPU'}"
    yield f"loses {'; '.join(losses) or 'no toolkit or GPU'}"
    if stale := effects.stale_compat_packages:
        yield f"makes stale {', '.join(stale)}; remove these where they are installed"


def newest_releases(newest: Newest) -> Iterator[str]:
    if newest.as_they_are:
        yield f"The newest release that these nodes take is CUDA {newest.as_they_are}."
    if part := newest.with_minor_version_compat:
        yield f"CUDA {part} runs on them through minor-version compatibility."
    if newest.after_driver_upgrade:
        yield f"With driver {newest.driver} they take CUDA {newest.after_driver_upgrade}."
    elif newest.as_they_are:
        yield "No driver upgrade would bring a newer one."
    elif not part:
        yield "No CUDA release runs on all of these nodes."


def module_changes(modules: ModuleChanges, cuda: str | None) -> Iterator[tuple[str, Sequence[str]]]:
    labelled = (
        ("New modules", modules.gained),
        (f"Modules that also load with CUDA {cuda}", modules.extended),
        ("Modules that go", modules.lost),
        ("Modules that stay, without their build for the retired CUDA", modules.narrowed),
    )
    return ((label, names) for label, names in labelled if names)


def solved(solution: Solution) -> Iterator[str]:
    yield f"builds {', '.join(solution.build) or 'nothing'}"
    yield f"reuses {', '.join(solution.reuse) or 'nothing'}"
    yield f"keeps {counted(solution.unchanged, 'spec')} of the lock, each with its hash"
