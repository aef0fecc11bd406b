"""The builds that a new toolkit brings, each modelled on one that the stack has."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace

from stackops.compat import versions
from stackops.compat.build import Build
from stackops.compat.build_limits import why_not_buildable
from stackops.compat.facts import Toolkit
from stackops.compat.judge import judge, like_nodes
from stackops.compat.node import Node
from stackops.compat.roles import PACKAGES
from stackops.compat.stack import Stack
from stackops.plan import drivers
from stackops.plan.change import UNGROUPED, Replacement, Root, Step
from stackops.plan.releases import Releases
from stackops.stack import spec_text

LIBRARIES = PACKAGES["library"]
#: Built again, at the same version, for every toolkit.
FOLLOWERS = {*PACKAGES["mpi"], *PACKAGES["helper"]}
#: The variants that carry over from a build that has no spec of its own in spack.yaml.
_CARRIED = ("fabrics", "schedulers")


def _newest_first(builds: Iterable[Build]) -> list[Build]:
    """By toolkit, and roots before mere dependencies."""
    return sorted(builds, key=lambda b: (b.root, versions.key(b.cuda or "0")), reverse=True)


def _flavour(build: Build) -> tuple[object, ...]:
    """What tells two builds apart for a user, the toolkit aside."""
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
        self._usable = _newest_first(b for b in stack.runtime if not b.external)
        self.builds: list[Build] = []
        self.compilers: list[Root] = []
        self.replacements: list[Replacement] = []
        self.steps: list[Step] = []
        self.notes: list[str] = []
        #: What the site must provide before these can be built.
        self.supply: list[str] = []

    def _home_group(self) -> str:
        """The group of the newest toolkit's builds, for a build with no model among the roots."""
        roots = [b for b in self._stack.runtime if b.root and b.name in {"cuda", *FOLLOWERS}]
        homes = sorted(
            roots,
            key=lambda b: versions.key(b.version if b.name == "cuda" else b.cuda or "0"),
            reverse=True,
        )
        return (homes[0].group if homes else None) or UNGROUPED

    def add_toolkit(self, reason: str) -> None:
        build = drivers.toolkit_build(self._cuda)
        self._include(replace(build, spec=f"cuda@={self._cuda}", group=self._home_group()), reason)

    def add_followers(self, also: Sequence[str]) -> None:
        """Each MPI, and the packages named in `also`."""
        models = [b for b in self._usable if b.cuda and b.name in {*FOLLOWERS, *also}]
        if not any(model.role == "mpi" for model in models):
            models += [build for build in self._usable if build.role == "mpi"]
        done = {_flavour(model) for model in models if model.cuda == self._cuda}
        chosen = []
        for model in models:
            if _flavour(model) not in done:
                done.add(_flavour(model))
                chosen.append(model)
        for model in sorted(chosen, key=lambda b: (b.role != "mpi", b.name, b.version)):
            facts = self._releases.facts
            limit = why_not_buildable(facts, model.name, model.version, cuda=self._cuda)
            like = f"for CUDA {model.cuda}" if model.cuda else "without CUDA, made CUDA-aware"
            if limit:
                self.steps.append(Step("keep", model.label, limit))
            else:
                self._include(self._modelled_on(model, model.version), f"like the build {like}")

    def add_libraries(self) -> None:
        """The newest cuDNN and NCCL that fit, where the stack has these libraries at all."""
        for name, title in LIBRARIES.items():
            models = _newest_first(b for b in self._stack.runtime if b.name == name)
            if models and not any(model.cuda == self._cuda for model in models):
                self._add_library(title, models[0])

    def _add_library(self, title: str, model: Build) -> None:
        reason = f"the newest {title} for CUDA {self._toolkit.series}"
        objection = ""
        for version in self._releases.libraries(model.name, self._cuda):
            trial = Build(model.name, version, cuda=self._cuda)
            faults = drivers.failures(judge(self._kinds, [trial], self._releases.facts))
            if not (own := [fault for fault in faults if fault.subject == trial.label]):
                # Its other settings were chosen for another release, and may not exist in this one.
                plain = replace(model, spec=model.name, variants={"cuda_arch": model.cuda_archs})
                why = f"{reason} that fits these nodes; {objection}" if objection else reason
                self._include(self._modelled_on(plain, version), why)
                return
            objection = own[0].message
        if objection:
            self.notes.append(f"No {title} is added: {objection}.")
        else:
            self.supply.append(
                f"No {title} with a known checksum is for CUDA {self._toolkit.series}, so none is"
                " added. To have one, give it a row under `downloads` in the site's facts.yaml"
                + ("." if model.name == "cudnn" else ", or widen its row under `nccl`.")
            )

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
        for library in (b for b in self.builds if spec_text.version_range(spec, b.name)):
            if library.name in LIBRARIES and library.name != model.name:
                spec = spec_text.pinned(spec, library.name, library.version)
        if model.cuda:
            self._replace("cuda", model.cuda, self._cuda)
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
            spec=spec_text.pinned(spec, "cuda", self._cuda),
            group=(model.group or UNGROUPED) if model.root else self._home_group(),
        )

    def _replace(self, name: str, old: str, new: str) -> bool:
        """Record that `new` takes the place of `old`; False when that is known already."""
        is_news = Replacement(name, old, new) not in self.replacements
        self.replacements += [Replacement(name, old, new)] * is_news
        return is_news

    def _note(self, text: str) -> None:
        self.notes += [text] * (text not in self.notes)

    def _compiler_for(self, model: Build) -> str | None:
        name, _, old = (model.compiler or "").partition("@")
        series = self._toolkit.series
        if not name:
            return None
        if name != "gcc":
            self._note(f"Check that CUDA {series} takes {name} {old}; the facts cover only gcc.")
        elif self._toolkit.accepts_gcc(old):
            self._note(f"CUDA {series} takes the host compiler, gcc {old}.")
        elif new := self._other_gcc(old):
            return f"gcc@{new}"
        return model.compiler

    def _other_gcc(self, old: str) -> str | None:
        own = [build for build in self._stack.builds if build.name == "gcc"]
        taken = [gcc for gcc in own if self._toolkit.accepts_gcc(gcc.version)]
        at_hand = max(taken, key=lambda gcc: versions.key(gcc.version), default=None)
        new = at_hand.version if at_hand else self._releases.gcc(self._toolkit)
        refusal = f"CUDA {self._toolkit.series} takes {_gcc_range(self._toolkit)}, not {old}"
        if new is None:
            step = Step("blocked", f"gcc@{old}", f"{refusal}, and none is known")
            self.steps += [step] * (step not in self.steps)
        elif self._replace("gcc", old, new):
            groups = (gcc.group for gcc in own if gcc.version == old and gcc.root)
            root = Root(f"gcc@={new}", next(groups, None) or UNGROUPED)
            if at_hand:
                self._note(f"{refusal}; the new builds use the stack's gcc {new}.")
            elif root.spec not in (compiler.spec for compiler in self.compilers):
                self.builds.append(Build("gcc", new, hash=f"planned-gcc-{new}", root=True))
                self.steps.insert(0, Step("add", f"gcc@{new}", refusal))
            if not at_hand or at_hand.group not in (None, UNGROUPED):
                self.compilers.append(root)
        return new

    def _include(self, build: Build, reason: str) -> None:
        self.builds.append(build)
        self.steps.append(Step("add", build.label, reason))

    @property
    def roots(self) -> tuple[Root, ...]:
        return tuple(
            dict.fromkeys(Root(b.spec, b.group or UNGROUPED) for b in self.builds if b.spec)
        )


def _gcc_range(toolkit: Toolkit) -> str:
    return f"gcc {toolkit.gcc_min} to " * bool(toolkit.gcc_min) + (
        toolkit.gcc_max if toolkit.gcc_min else f"gcc up to {toolkit.gcc_max}"
    )
