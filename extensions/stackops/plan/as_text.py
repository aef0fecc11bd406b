"""A plan for the terminal: numbered steps, or a refusal that fits in 15 lines."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from stackops.base.messages import counted
from stackops.compat.finding import Finding
from stackops.plan import wording
from stackops.plan.change import Step
from stackops.plan.plan import Plan
from stackops.report import grouping
from stackops.report.layout import Style

REFUSAL_LINES = 15
_VERBS = {"upgrade-driver": "Change to", "add": "Add", "keep": "Keep", "retire": "Retire"}
_MOST_SUBJECTS = 16


def _line(text: str, style: Style, lead: str = "") -> list[str]:
    return list(style.paragraph(" ".join(text.split()), lead))


def _headline(plan: Plan, style: Style) -> list[str]:
    nodes = plan.nodes[0].name if len(plan.nodes) == 1 else counted(len(plan.nodes), "node")
    return style.heading(f"{plan.summary} ({plan.environment} on {nodes})", plan.verdict, ": ")


def _where(nodes: Sequence[str], plan: Plan) -> str:
    return f" on {wording.places(nodes)}" if nodes and len(plan.nodes) > 1 else ""


def _problems(findings: Sequence[Finding], plan: Plan, remedies: bool) -> Iterator[str]:
    """One line for each cause on each set of nodes."""
    alike: dict[tuple[str, str, tuple[str, ...]], list[Finding]] = {}
    for finding in (each for each in grouping.worst_first(findings) if each.status != "ok"):
        alike.setdefault((finding.status, finding.cause, finding.nodes), []).append(finding)
    for (status, cause, nodes), (first, *others) in alike.items():
        # A package's builds for several toolkits are named once.
        names = (f.subject.partition(" ^")[0] for f in others if f.subject != first.subject)
        subjects = list(dict.fromkeys(names))
        also = f" Also {wording.some(subjects, _MOST_SUBJECTS)}." if subjects else ""
        remedy = f" {first.remedy}" if remedies else ""
        found = f"{first.subject}: {first.message}.{remedy}{also}"
        yield f"{status} {cause}{_where(nodes, plan)}: {found}"


def _sentence(alike: Sequence[Step], plan: Plan) -> str:
    step = alike[0]
    subjects = ", ".join(each.subject for each in alike)
    separator = " " if step.action == "upgrade-driver" else ": "
    reason = step.reason.removesuffix(".")
    return f"{_VERBS[step.action]} {subjects}{_where(step.nodes, plan)}{separator}{reason}."


def _sentences(plan: Plan, steps: Sequence[Step]) -> list[str]:
    """Neighbours with one reason share a sentence."""
    runs = itertools.groupby(steps, lambda step: (step.action, step.reason, step.nodes))
    return [_sentence(list(alike), plan) for _, alike in runs]


def _numbered(sentences: Sequence[str], style: Style) -> list[list[str]]:
    return [_line(text, style, f"{number:>3}. ") for number, text in enumerate(sentences, 1)]


def _indented(heading: str, lines: Sequence[str], style: Style) -> list[str]:
    body = [each for line in lines for each in _line(line, style, "  ")]
    return [*_line(heading, style), *body] if lines else []


def _driver_blocks(plan: Plan, style: Style) -> list[list[str]]:
    return [
        _indented(
            f"Driver {each.new} in place of {each.old}{_where(each.nodes, plan)}",
            list(wording.driver_change(each)),
            style,
        )
        for each in plan.driver_effects
    ]


def _brief_steps(plan: Plan) -> list[str]:
    """The driver steps in full, and the others by their subjects alone."""
    sentences = _sentences(plan, [step for step in plan.steps if step.action == "upgrade-driver"])
    for action in ("add", "keep", "retire"):
        names = (step.subject.split()[0] for step in plan.steps if step.action == action)
        if subjects := list(dict.fromkeys(names)):
            verb = "Keep, as they are," if action == "keep" else _VERBS[action]
            sentences.append(f"{verb} {wording.some(subjects, _MOST_SUBJECTS)}.")
    return sentences


def _refusal(plan: Plan, advice: str, style: Style) -> list[str]:
    """The most important paragraphs that fit, in their own order."""
    failures = [each for each in plan.findings if each.status == "fail"]
    # What no driver cures comes first. The steps have the remedy for the rest.
    lasting = _problems([f for f in failures if not f.needs_driver], plan, remedies=True)
    curable = _problems([f for f in failures if f.needs_driver], plan, remedies=False)
    problems = [_line(text, style, "  ") for text in (*lasting, *curable)]
    others = _problems([f for f in plan.findings if f.status != "fail"], plan, remedies=False)
    offer = _line(" ".join(wording.newest_releases(plan.newest)), style) if plan.newest else []
    ranked = [
        (0, _headline(plan, style)),
        *((1 if position == 0 else 4, lines) for position, lines in enumerate(problems)),
        *((6, _line(text, style, "  ")) for text in others),
        *((3, lines) for lines in _numbered(_brief_steps(plan), style)),
        (2, offer),
        *((5, _line(text, style)) for text in plan.supply),
        *((7, lines) for lines in _driver_blocks(plan, style)),
        *((8, _line(note, style, "Note: ")) for note in plan.notes),
        (3, _line(advice, style) if advice else []),
    ]
    room, shown = REFUSAL_LINES - 1, set()
    for index in sorted(range(len(ranked)), key=lambda index: ranked[index][0]):
        if len(ranked[index][1]) <= room:
            room -= len(ranked[index][1])
            shown.add(index)
    lines = [line for index in sorted(shown) for line in ranked[index][1]]
    return lines + ["--format markdown shows the rest."] * (len(shown) < len(ranked))


def _whole(plan: Plan, advice: str, style: Style) -> list[str]:
    warnings = list(_problems(plan.findings, plan, remedies=True))
    if plan.minimum_driver and plan.change.cuda:
        warnings.insert(0, f"CUDA {plan.change.cuda} needs driver {plan.minimum_driver} or newer.")
    if plan.newest:
        warnings[:0] = wording.newest_releases(plan.newest)
    steps = [line for lines in _numbered(_sentences(plan, plan.steps), style) for line in lines]
    modules = wording.module_changes(plan.modules, plan.change.cuda)
    blocks = [
        _headline(plan, style) + [line for text in warnings for line in _line(text, style, "  ")],
        steps or ["Nothing needs to change."],
        _indented("To supply first", plan.supply, style),
        *_driver_blocks(plan, style),
        [line for label, names in modules for line in _line(f"{label}: {', '.join(names)}", style)],
        _indented(
            "Spack confirms the plan, and",
            list(wording.solved(plan.solution)) if plan.solution else [],
            style,
        ),
        _indented(
            "Already so, and not counted", list(_problems(plan.existing, plan, False)), style
        ),
        [line for note in plan.notes for line in _line(note, style, "Note: ")],
        _line(advice, style) if advice else [],
    ]
    return [line for block in blocks if block for line in (*block, "")][:-1]


def render(plan: Plan, advice: str, style: Style) -> str:
    """`advice` says what to run next."""
    lines = _refusal(plan, advice, style) if plan.verdict == "fail" else _whole(plan, advice, style)
    return "\n".join(lines) + "\n"
