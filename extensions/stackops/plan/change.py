"""What a plan asks of a person (steps) and of an environment (the change)."""

from __future__ import annotations

from dataclasses import dataclass

from stackops.compat.build import Build

#: Spack's name for the group of the specs that are listed outside any group.
UNGROUPED = "default"


@dataclass(frozen=True)
class Step:
    action: str  # upgrade-driver, upgrade-os, add, keep, retire or blocked
    subject: str
    reason: str
    nodes: tuple[str, ...] = ()
    #: For upgrade-driver: the release that `nodes` must have.
    driver: str | None = None
    #: The step goes back to an older branch, so a newer driver will not do.
    downgrade: bool = False
    #: For upgrade-os: the operating system that `nodes` must have.
    os: str | None = None
    #: The build that the subject names. It is not saved with the plan.
    build: Build | None = None
    #: The driver is the oldest that would do, and not one that was asked for. It is not saved.
    is_minimum: bool = False

    @classmethod
    def about(cls, action: str, build: Build, reason: str) -> Step:
        return cls(action, build.label, reason, build=build)


@dataclass(frozen=True)
class Root:
    """A spec of spack.yaml. For one to be added, `group` is that of the build it is modelled on."""

    spec: str
    group: str = UNGROUPED


@dataclass(frozen=True)
class Replacement:
    """A package that the added builds use in another version than their models did."""

    name: str
    old: str
    new: str


@dataclass(frozen=True)
class Change:
    cuda: str | None = None
    #: The prefix of that toolkit, when it is installed already and Spack must be told.
    external: str | None = None
    add: tuple[Root, ...] = ()
    #: Host compilers to build before `add`.
    compilers: tuple[Root, ...] = ()
    replacements: tuple[Replacement, ...] = ()
    retire: tuple[Root, ...] = ()
    retired_toolkits: tuple[str, ...] = ()
    kept_toolkits: tuple[str, ...] = ()
    #: The modules that are to become the defaults of their packages.
    defaults: tuple[str, ...] = ()
    #: The capabilities of the new GPUs that some of the added builds are for.
    new_gpus: tuple[str, ...] = ()

    @property
    def adds_toolkit(self) -> bool:
        """Builds for new GPUs alone use one of the toolkits that are kept."""
        return self.cuda is not None and self.cuda not in self.kept_toolkits

    @property
    def is_empty(self) -> bool:
        return not (self.add or self.retire or self.defaults)
