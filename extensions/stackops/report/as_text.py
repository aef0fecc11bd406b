"""The report for a person: the verdict, the odd nodes, then each problem with its remedy."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from stackops.base import ranges
from stackops.base.errors import printable
from stackops.report import grouping
from stackops.report.grouping import NodeGroup, Problem, counted
from stackops.report.record import Report, Section

_COLOURS = {"fail": "1;31", "unknown": "1;35", "warn": "1;33", "ok": "1;32"}
_BOLD = "1"
_MOST_MESSAGES = 8
_MOST_SUBJECTS = 6
#: With this many lines of passed checks a healthy fleet still fits 24 rows.
_MOST_PASSED_LINES = 12
_WIDEST_PADDED_CELL = 44


@dataclass(frozen=True)
class Style:
    """Plain by default, with one line for each message so that grep finds all of it."""

    colour: bool = False
    width: int | None = None

    def paint(self, text: str, code: str) -> str:
        return f"\033[{code}m{text}\033[0m" if self.colour else text

    def paragraph(self, text: str, lead: str = "  ") -> Iterator[str]:
        """Indented, so that no line of a node's text passes for one of the report's own."""
        hanging = " " * len(lead)
        for line in printable(text).splitlines():
            if self.width is None or len(lead + line) <= self.width:
                yield lead + line
            else:
                import textwrap

                yield from textwrap.wrap(
                    line,
                    self.width,
                    initial_indent=lead,
                    subsequent_indent=hanging,
                    break_long_words=False,
                    break_on_hyphens=False,
                )
            lead = hanging


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())


def _some(items: Sequence[str], most: int) -> str:
    more = f" and {len(items) - most:,} more" if len(items) > most else ""
    return ", ".join(items[:most]) + more


def _table(rows: Sequence[Sequence[str]], style: Style) -> Iterator[str]:
    """Aligned columns. A very long cell pushes its own row out instead of widening all."""
    cleaned = [[_one_line(cell) for cell in row] for row in rows]
    widths: dict[int, int] = {}
    for row in cleaned:
        for column, cell in enumerate(row[:-1]):
            if len(cell) <= _WIDEST_PADDED_CELL:
                widths[column] = max(widths.get(column, 0), len(cell))
    for row in filter(None, cleaned):
        lead = "  " + "".join(f"{c:<{widths.get(i, 0)}}  " for i, c in enumerate(row[:-1]))
        has_room = style.width is not None and len(lead) < style.width - 30 and row[-1]
        first, *rest = style.paragraph(row[-1], lead) if has_room else [lead + row[-1]]
        if row[0] in _COLOURS:
            first = first.replace(row[0], style.paint(row[0], _COLOURS[row[0]]), 1)
        yield first.rstrip()
        yield from rest


def _nodes(report: Report, groups: Sequence[NodeGroup], style: Style) -> Iterator[str]:
    if len(report.nodes) == 1:
        yield from style.paragraph(_one_line(groups[0].description))
        return
    # A cause that every answering node has does not tell them apart.
    silent = {node.name for node in report.nodes if node.unreachable}
    answering = [set(group.causes) for group in groups if group.names[0] not in silent]
    common = set.intersection(*answering) if answering else set()
    rows = []
    for group in groups:
        own = [] if group.names[0] in silent else [c for c in group.causes if c not in common]
        detail = "; ".join(filter(None, (group.description, ", ".join(own))))
        rows.append((group.status, ranges.fold(group.names), detail))
    yield from _table(rows, style)


def _where(nodes: Sequence[str], report: Report) -> str:
    if len(report.nodes) < 2 or not nodes:
        return ""
    everywhere = len(nodes) == len(report.nodes)
    return f" on all {len(nodes):,} nodes" if everywhere else f" on {ranges.fold(nodes)}"


def _problem(problem: Problem, report: Report, style: Style) -> Iterator[str]:
    subjects = _some(problem.subjects, _MOST_SUBJECTS)
    heading = problem.cause + _where(problem.nodes, report) + (f": {subjects}" if subjects else "")
    status = style.paint(problem.status.upper(), _COLOURS[problem.status])
    yield f"{status} {style.paint(_one_line(heading), _BOLD)}"
    hidden = len(problem.messages) - _MOST_MESSAGES
    for message in problem.messages[: _MOST_MESSAGES if hidden > 1 else None]:
        yield from style.paragraph(message)
    if hidden > 1:
        yield f"  ... and {hidden:,} more like these; --format json has them all"
    yield from style.paragraph(problem.remedy, "  To do: ")


def _passed(report: Report, style: Style) -> list[str]:
    lines = [line for text in grouping.passed(report) for line in style.paragraph(text)]
    if len(report.nodes) > 1 and len(lines) > _MOST_PASSED_LINES:
        subjects = [finding.subject for finding in report.findings if finding.status == "ok"]
        some = _some(list(dict.fromkeys(subjects)), 2 * _MOST_SUBJECTS)
        summary = f"{counted(len(subjects), 'check')} of {some}; --format json has them all"
        lines = list(style.paragraph(_one_line(summary)))
    return [style.paint("Passed", _COLOURS["ok"]), *lines] if lines else []


def problem_blocks(report: Report, style: Style) -> list[list[str]]:
    """The lines of each finding that is not ok, the worst first and like ones together."""
    return [list(_problem(each, report, style)) for each in grouping.problems(report.findings)]


def _section(section: Section, style: Style) -> list[str]:
    return [style.paint(_one_line(section.heading), _BOLD), *_table(section.rows, style)]


def render(report: Report, style: Style | None = None) -> str:
    style = style or Style()
    groups = grouping.summary_groups(report)
    verdict = style.paint(report.verdict.upper(), _COLOURS[report.verdict])
    headline = _one_line(grouping.headline(report, groups))
    blocks = [
        [f"{verdict}: {headline}" if headline else verdict, *_nodes(report, groups, style)],
        *(_section(section, style) for section in report.sections),
        *problem_blocks(report, style),
        _passed(report, style),
        [line for note in report.notes for line in style.paragraph(note, "Note: ")],
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block) + "\n"
