"""The builds that a new toolkit brings, each modelled on one that the stack has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeVar

from stackops.compat import plan_rules, versions
from stackops.compat.build import Build
from stackops.compat.build_limits import why_not_buildable
from stackops.compat.finding import Finding
from stackops.compat.judge import like_nodes
from stackops.compat.node import Node
from stackops.compat.roles import PACKAGES, TOOLKIT
from stackops.compat.stack import Stack
from stackops.plan import drivers
from stackops.plan.change import UNGROUPED, Replacement, Root, Step
from stackops.plan.releases import Releases
from stackops.stack import spec_text

#: The roles that are built again, at the same version, for every toolkit.
FOLLOWERS = ("mpi", "helper")
#: The variants that carry over from a build that has no spec of its own in spack.yaml.
_CARRIED = ("fabrics", "schedulers")
_T = TypeVar("_T")


def _add_once(items: list[_T], item: _T) -> None:
    if item not in items:
        items.append(item)


def _newest_first(builds: Iterable[Build]) -> list[Build]:
    """Roots before mere dependencies, and then by toolkit."""
    return sorted(builds, key=lambda b: (b.root, versions.key(b.toolkit or "0")), reverse=True)


def _flavour(build: Build) -> tuple[object, ...]:
    """What tells two builds apart for a user, apart from the toolkit."""
    variants = {k: v for k, v in build.variants.items() if k not in ("cuda", "cuda_arch")}
    compiler = (build.compiler or "").partition("@")[0]
    return (build.name, build.version, compiler, *sorted(variants.items()))


def _spec_of(build: Build) -> str:
    carried = (f"{name}={','.join(build.values(name))}" for name in _CARRIED if build.values(name))
    return build.spec or " ".join([build.name, *carried])


class Additions:
    """Works out the builds, and keeps the step that explains each."""

    def __init__(self, stack: Stack, cuda: str, nodes: Sequence[Node], releases: Releases) -> None:
        toolkit = releases.facts.toolkit(cuda)
        assert toolkit
        self._stack, self._cuda, self._toolkit, self._releases = stack, cuda, toolkit, releases
        self._kinds = list(like_nodes(nodes))
        # A reference lock has the glibc of the machine that made it.
        glibcs = (b.version for b in stack.builds if b.name == "glibc" and not stack.reference)
        self._glibc = max(glibcs, key=versions.key, default=None)
        homes = _newest_first(b for b in stack.runtime if b.role in ("toolkit", *FOLLOWERS))
        #: The group of the newest toolkit's builds, for a build with no model among the roots.
        self._home_group = (homes[0].group if homes else None) or UNGROUPED
        self.builds: list[Build] = []
        self.compilers: list[Root] = []
        self.replacements: list[Replacement] = []
        self.steps: list[Step] = []
        self.notes: list[str] = []
        #: What the site must provide before these can be built.
        self.supply: list[str] = []
        #: What makes the whole addition impossible.
        self.obstacles: list[Finding] = []

    @property
    def roots(self) -> tuple[Root, ...]:
        roots = (Root(b.spec, b.group or UNGROUPED) for b in self.builds if b.spec)
        return tuple(dict.fromkeys(roots))

    def _include(self, build: Build, reason: str) -> None:
        self.builds.append(build)
        self.steps.append(Step.about("add", build, reason))

    def add_toolkit(self, reason: str) -> None:
        build = drivers.toolkit_build(self._cuda)
        if limit := self._limit(build, self._cuda):
            self.obstacles.append(plan_rules.cannot_build(build, limit))
        self._include(replace(build, spec=f"cuda@={self._cuda}", group=self._home_group), reason)

    def add_libraries(self) -> None:
        """The newest cuDNN and NCCL that fit, where the stack has these libraries at all."""
        for name, title in PACKAGES["library"].items():
            models = _newest_first(b for b in self._stack.runtime if b.name == name)
            if models and not any(model.cuda == self._cuda for model in models):
                self._add_library(title, models[0])

    def _add_library(self, title: str, model: Build) -> None:
        reason = f"This is the newest {title} for CUDA {self._toolkit.series}"
        objection = ""
        for version in self._releases.libraries(model.name, self._cuda):
            trial = Build(model.name, version, cuda=self._cuda)
            faults = drivers.failures(drivers.tried(self._kinds, [trial], self._releases.facts))
            if own := [fault for fault in faults if fault.subject == trial.label]:
                objection = own[0].message
            elif limit := self._limit(model, version):
                objection = f"{title} {version} cannot be built, because {limit}"
            else:
                # Its other settings were chosen for another release, and may not exist in this one.
                plain = replace(model, spec=model.name, variants={"cuda_arch": model.cuda_archs})
                why = f"{reason} that works here: {objection}." if objection else f"{reason}."
                self._include(self._modelled_on(plain, version), why)
                return
        if objection:
            self.notes.append(f"No {title} is added: {objection}.")
        else:
            self.supply.append(
                f"No {title} for CUDA {self._toolkit.series} has a known checksum, so none is"
                " added. To get one, add a row for it under `downloads` in the site's facts.yaml"
                + ("." if model.name == "cudnn" else ", or add this CUDA to its row under `nccl`.")
            )

    def add_followers(self, applications: Sequence[str]) -> None:
        """Each MPI and helper, and the named applications. Add the libraries before these."""
        usable = _newest_first(b for b in self._stack.runtime if not b.external)
        models = [b for b in usable if b.cuda and (b.role in FOLLOWERS or b.name in applications)]
        # The site's own MPI may be an external, beside one that Spack builds and nothing uses.
        in_use = [*models, *(b for b in self._stack.runtime if b.external)]
        if not any(build.role == "mpi" for build in in_use):
            models += [build for build in usable if build.role == "mpi"]
        done = {_flavour(model) for model in models if model.cuda == self._cuda}
        chosen = {_flavour(model): model for model in reversed(models)}
        wanted = (model for flavour, model in chosen.items() if flavour not in done)
        for model in sorted(wanted, key=lambda b: (b.role != "mpi", b.name, b.version)):
            limit = self._limit(model, model.version)
            if limit and model.name in applications:
                self.obstacles.append(
                    plan_rules.cannot_build(replace(model, cuda=self._cuda), limit)
                )
            elif limit:
                reason = f"No build is added for CUDA {self._toolkit.series}: {limit}."
                self.steps.append(Step.about("keep", model, reason))
            else:
                source = f"for CUDA {model.cuda}" if model.cuda else "without CUDA"
                reason = f"The settings are copied from the build {source}."
                self._include(self._modelled_on(model, model.version), reason)

    def _library_for(self, name: str) -> Build | None:
        """The cuDNN or NCCL that a build for the new toolkit would use."""
        candidates = (*self.builds, *self._stack.runtime)
        return next((b for b in candidates if (b.name, b.cuda) == (name, self._cuda)), None)

    def _limit(self, model: Build, version: str) -> str | None:
        """Why `model`, or what must be built again below it, cannot be built for the toolkit."""
        below = self._stack.needed_by([model])
        cudnn = self._library_for("cudnn") if any(b.name == "cudnn" for b in below) else None
        name, _, gcc = (model.compiler or "").partition("@")
        rebuilt = (b for b in below if b.role in FOLLOWERS and b.cuda and not b.external)
        for position, build in enumerate([replace(model, version=version), *rebuilt]):
            if limit := why_not_buildable(
                self._releases.facts,
                build.name,
                build.version,
                cuda=self._cuda,
                cudnn=cudnn.version if cudnn else None,
                gcc=self._host_gcc(gcc) if name == "gcc" else None,
                glibc=self._glibc,
            ):
                return f"it needs {build.name}@{build.version}, and {limit}" if position else limit
        return None

    def _archs(self, model: Build) -> list[str]:
        """The best target for each GPU, and those of the model that the toolkit still has."""
        targets = self._releases.facts.targets_of(self._toolkit)
        numbers = [target.replace(".", "") for target in targets]
        archs = {arch for arch in model.cuda_archs if arch.rstrip("af") in numbers}
        for cc in {gpu.cc for node in self._kinds for gpu in node.gpus if gpu.cc}:
            if best := self._releases.facts.best_target(self._toolkit, cc):
                archs.add(best.replace(".", ""))
        return sorted(archs, key=versions.key)

    def _modelled_on(self, model: Build, version: str) -> Build:
        spec = spec_text.pinned(_spec_of(model), model.name, version)
        variants = dict(model.variants)
        if "cuda" in variants:
            spec, variants["cuda"] = spec_text.with_cuda(spec), True
        # Open MPI has no GPU code; the other MPIs have the variant only once CUDA is on.
        needs_archs = model.cuda_archs or (not model.cuda and model.name != "openmpi")
        if needs_archs and model.name != "cudnn" and (archs := self._archs(model)):
            spec, variants["cuda_arch"] = spec_text.with_cuda_archs(spec, archs), tuple(archs)
        compiler = self._compiler_for(model)
        if compiler and compiler != model.compiler:
            spec = spec_text.pinned(spec, "gcc", compiler.partition("@")[2], sigil="%")
        for name in PACKAGES["library"].keys() - {model.name}:
            if spec_text.version_range(spec, name) and (library := self._library_for(name)):
                spec = spec_text.pinned(spec, name, library.version)
        if model.cuda:
            _add_once(self.replacements, Replacement(TOOLKIT, model.cuda, self._cuda))
        return replace(
            model,
            version=version,
            hash=f"planned-{len(self.builds)}",
            cuda=self._cuda,
            prefix=None,
            variants=variants,
            external=False,
            root=True,
            compiler=compiler,
            depends=(),
            spec=spec_text.pinned(spec, TOOLKIT, self._cuda),
            group=(model.group or UNGROUPED) if model.root else self._home_group,
        )

    def _gccs(self) -> list[Build]:
        return [build for build in self._stack.builds if build.name == "gcc"]

    def _host_gcc(self, old: str) -> str | None:
        """`old` if the toolkit supports it, else the stack's newest such gcc, else a new one."""
        if self._toolkit.accepts_gcc(old):
            return old
        own = [gcc.version for gcc in self._gccs() if self._toolkit.accepts_gcc(gcc.version)]
        return max(own, key=versions.key) if own else self._releases.gcc(self._toolkit)

    def _compiler_for(self, model: Build) -> str | None:
        name, _, old = (model.compiler or "").partition("@")
        cuda = f"CUDA {self._toolkit.series}"
        if not name:
            return None
        if name != "gcc":
            note = (
                f"Check that {cuda} supports {name} {old}. stackops knows only the limits of gcc."
            )
            _add_once(self.notes, note)
        elif (new := self._host_gcc(old)) == old:
            _add_once(self.notes, f"{cuda} supports the host compiler, gcc {old}.")
        elif new is None:
            _add_once(self.obstacles, plan_rules.no_host_compiler(self._toolkit, old))
        else:
            if Replacement("gcc", old, new) not in self.replacements:
                self._replace_gcc(old, new)
            return f"gcc@{new}"
        return model.compiler

    def _replace_gcc(self, old: str, new: str) -> None:
        self.replacements.append(Replacement("gcc", old, new))
        refusal = plan_rules.gcc_refusal(self._toolkit, old)
        groups = (gcc.group for gcc in self._gccs() if gcc.version == old and gcc.root)
        root = Root(f"gcc@={new}", next(groups, None) or UNGROUPED)
        available = next((gcc for gcc in self._gccs() if gcc.version == new), None)
        if available:
            _add_once(self.notes, f"{refusal}, so the new builds use the stack's gcc {new}.")
        elif root.spec not in (compiler.spec for compiler in self.compilers):
            self.builds.append(Build("gcc", new, hash=f"planned-gcc-{new}", root=True))
            self.steps.insert(0, Step.about("add", self.builds[-1], f"{refusal}."))
        if not available or available.group not in (None, UNGROUPED):
            self.compilers.append(root)
