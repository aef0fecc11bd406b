"""A request for a change, and the plan that answers it."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from stackops.compat import finding
from stackops.compat.finding import Finding
from stackops.compat.node import Gpu, Node
from stackops.plan.applications import Outlook
from stackops.plan.change import Change, Step
from stackops.plan.drivers import DriverEffects
from stackops.plan.releases import Newest

if TYPE_CHECKING:
    from stackops.impact.outcome import Impact

NEWEST = "newest"


@dataclass(frozen=True)
class Request:
    #: A release, a series, or NEWEST.
    cuda: str | None = None
    #: Where that toolkit is installed already.
    external: str | None = None
    #: Packages to build for it besides the MPIs and libraries.
    rebuild: Sequence[str] = ()
    driver: str | None = None
    gpus: Sequence[Gpu] = ()
    retire: Sequence[str] = ()
    os: str | None = None
    defaults: Sequence[str] = ()
    #: A survey may know what is retired or made the default, where the stack does not.
    has_survey: bool = False


@dataclass(frozen=True)
class ModuleChanges:
    gained: Sequence[str] = ()
    lost: Sequence[str] = ()
    #: Names that users have already, and that will load with the new toolkit too.
    extended: Sequence[str] = ()
    #: Names that stay, but no longer load with a retired toolkit.
    narrowed: Sequence[str] = ()
    #: For each short name that will load another module: `name`, `before` and `after`.
    defaults: Sequence[Mapping[str, str]] = ()


@dataclass(frozen=True)
class Solution:
    """What Spack made of the changed environment."""

    build: Sequence[str]
    #: What the new builds need and the store or the system has.
    reuse: Sequence[str]
    #: How many of the lock's specs stay, each with its hash.
    unchanged: int


@dataclass
class Plan:
    environment: str
    #: The change in a few words.
    summary: str
    #: The nodes as they would be.
    nodes: Sequence[Node]
    #: The findings that the change causes. These decide the verdict.
    findings: list[Finding]
    #: The problems that existed before the change.
    existing: Sequence[Finding]
    steps: list[Step]
    minimum_driver: str | None
    change: Change
    modules: ModuleChanges
    supply: Sequence[str] = ()
    notes: list[str] = field(default_factory=list)
    driver_effects: Sequence[DriverEffects] = ()
    #: For `--cuda newest`, and as the alternative to a release that was refused.
    newest: Newest | None = None
    solution: Solution | None = None
    #: In rebuild order.
    applications: Sequence[Outlook] = ()
    #: The toolkit that they would be built with.
    applications_cuda: str | None = None
    #: The nodes once every driver step is done.
    ready: Sequence[Node] = ()
    #: Of the new driver: when its support ends, and a branch that lasts longer.
    driver_support: Sequence[str] = ()
    #: The words of --retire and --default that the stack knows.
    understood: Sequence[str] = ()
    impact: Impact | None = None

    @property
    def verdict(self) -> finding.Status:
        return finding.verdict(self.findings)

    @property
    def blocked(self) -> bool:
        return any(step.action == "blocked" for step in self.steps)
