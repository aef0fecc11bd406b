"""A plan for the terminal: numbered steps, or a refusal that fits in 15 lines."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence

from stackops.base.messages import counted, some
from stackops.compat.finding import Finding
from stackops.plan import wording
from stackops.plan.change import Step
from stackops.plan.plan import Plan
from stackops.report import coverage, grouping
from stackops.report.layout import Style, joined, one_line

_REFUSAL_LINES = 15
_VERBS = {
    "upgrade-driver": "Change to",
    "upgrade-os": "Change to",
    "add": "Add",
    "keep": "Keep",
    "retire": "Retire",
}
_MOST_SUBJECTS = 16


def _package(about: Finding | Step) -> str:
    """Its subject without the toolkit, so that a package's builds are named once."""
    return f"{about.build.name}@{about.build.version}" if about.build else about.subject


def _where(nodes: Sequence[str], plan: Plan) -> str:
    return f" on {coverage.places(nodes)}" if nodes and len(plan.nodes) > 1 else ""


def _problems(findings: Iterable[Finding], plan: Plan, remedies: bool) -> Iterator[str]:
    """One paragraph for each cause on each set of nodes."""
    alike: dict[tuple[str, str, tuple[str, ...]], list[Finding]] = {}
    for finding in (each for each in grouping.worst_first(findings) if each.status != "ok"):
        alike.setdefault((finding.status, finding.cause, finding.nodes), []).append(finding)
    for (status, cause, nodes), (first, *others) in alike.items():
        names = dict.fromkeys(_package(each) for each in others if each.subject != first.subject)
        also = f" This also affects {some(names, _MOST_SUBJECTS)}." if names else ""
        found = f"{first.subject}: {first.message}.{also} {first.remedy if remedies else ''}"
        yield f"{status.upper()} {cause}{_where(nodes, plan)}: {found}"


def _step_sentences(plan: Plan, steps: Iterable[Step]) -> Iterator[str]:
    """Steps with the same reason and the same toolkit share a sentence."""
    alike: dict[tuple[str, str, str], list[Step]] = {}
    for step in steps:
        cuda = f" for CUDA {step.build.cuda}" if step.build and step.build.cuda else ""
        place = (" or newer" if step.is_minimum else cuda) + _where(step.nodes, plan)
        alike.setdefault((step.action, place, step.reason), []).append(step)
    for (action, place, reason), members in alike.items():
        names = ", ".join(dict.fromkeys(map(_package, members)))
        yield f"{_VERBS[action]} {names}{place}. {reason}"


def _brief_steps(plan: Plan) -> Iterator[str]:
    """The driver steps in full, and the others by their subjects alone."""
    yield from _step_sentences(plan, (step for step in plan.steps if step.driver or step.os))
    for action in ("add", "keep", "retire"):
        if names := dict.fromkeys(_package(step) for step in plan.steps if step.action == action):
            unchanged = " unchanged" if action == "keep" else ""
            yield f"{_VERBS[action]} {some(names, _MOST_SUBJECTS)}{unchanged}."


class _Text:
    def __init__(self, plan: Plan, style: Style) -> None:
        self.plan, self.style = plan, style
        nodes = plan.nodes[0].name if len(plan.nodes) == 1 else counted(len(plan.nodes), "node")
        title = f"{plan.summary} ({plan.environment} on {nodes})"
        self.headline = style.heading(title, plan.verdict, ": ")

    def lines(self, texts: Iterable[str], lead: str = "  ") -> list[str]:
        hanging = "    " if lead == "  " else None
        return [line for t in texts for line in self.style.paragraph(one_line(t), lead, hanging)]

    def section(self, heading: str, texts: Iterable[str]) -> list[str]:
        body = self.lines(texts)
        return body and [*self.style.heading(heading), *body]

    def numbered(self, sentences: Iterable[str]) -> list[list[str]]:
        return [self.lines([text], f"{number:>3}. ") for number, text in enumerate(sentences, 1)]

    def refusal(self, advice: str) -> str:
        """The most important paragraphs that fit, in their own order."""
        plan = self.plan
        failures = [each for each in plan.findings if each.status == "fail"]
        # What no driver fixes comes first. The steps have the remedy for the rest.
        lasting = _problems((f for f in failures if not f.needs_driver), plan, remedies=True)
        fixable = _problems((f for f in failures if f.needs_driver), plan, remedies=False)
        others = _problems((f for f in plan.findings if f.status != "fail"), plan, remedies=False)
        ranked = [
            (0, self.headline),
            *((4 if n else 1, self.lines([text])) for n, text in enumerate([*lasting, *fixable])),
            *((6, self.lines([text])) for text in others),
            *((3, lines) for lines in self.numbered(_brief_steps(plan))),
            (2, self.lines([" ".join(wording.newest_releases(plan.newest))], "")),
            *((5, self.lines([text], "")) for text in plan.supply),
            *((7, self.section(*wording.driver_change(each))) for each in plan.driver_effects),
            *((8, self.lines([note], "Note: ")) for note in plan.notes),
            (3, self.lines([advice], "")),
        ]
        room, shown = _REFUSAL_LINES - 1, set()
        for index in sorted(range(len(ranked)), key=lambda index: ranked[index][0]):
            if len(ranked[index][1]) <= room:
                room -= len(ranked[index][1])
                shown.add(index)
        lines = [line for index in sorted(shown) for line in ranked[index][1]]
        rest = self.lines(["Add `--format markdown` to see the whole plan."], "")
        return joined([lines + rest if len(shown) < len(ranked) else lines])

    def whole(self, advice: str) -> str:
        plan = self.plan
        overview = list(wording.newest_releases(plan.newest))
        if plan.minimum_driver and plan.change.cuda:
            overview.append(f"CUDA {plan.change.cuda} needs driver {plan.minimum_driver} or newer.")
        steps = self.numbered(_step_sentences(plan, plan.steps))
        blocks = [
            self.headline + self.lines([*overview, *_problems(plan.findings, plan, remedies=True)]),
            [line for lines in steps for line in lines] or [wording.NO_STEPS],
            self.section(wording.SUPPLY, plan.supply),
            *(self.section(*wording.driver_change(each)) for each in plan.driver_effects),
            self.section("What users will see", wording.module_changes(plan)),
            self.section("Confirmed by Spack", wording.solved(plan.solution)),
            self.section(wording.EXISTING, _problems(plan.existing, plan, remedies=False)),
            self.lines([*coverage.notes(plan.nodes), *plan.notes], "Note: "),
            self.lines([advice], ""),
        ]
        return joined(blocks)


def render(plan: Plan, advice: str, style: Style) -> str:
    """`advice` says what to run next."""
    text = _Text(plan, style)
    return text.refusal(advice) if plan.verdict == "fail" else text.whole(advice)
