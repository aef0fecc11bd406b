"""The report as one HTML file with no script and nothing to load: a grid of nodes by status."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence

from stackops.base import ranges
from stackops.report import grouping
from stackops.report.grouping import NodeGroup, Problem
from stackops.report.markup import escape, html_badge, html_page, html_prose, html_table
from stackops.report.record import Report

# A mark as well as a colour, for print and for colour-blind readers.
_MARKS = {"fail": "&#215;", "unknown": "?", "warn": "!", "ok": ""}
_MOST_NAMED_CELLS = 64


def _range(names: Iterable[str]) -> str:
    pieces = re.findall("[^,]+,?", ranges.fold(names))
    return "<code>" + "<wbr>".join(f"<span>{escape(piece)}</span>" for piece in pieces) + "</code>"


def _grid(report: Report, groups: Sequence[NodeGroup]) -> Iterator[str]:
    """In the nodes' own order, where a bad rack shows as a block."""
    places = {name: index for index, group in enumerate(groups) for name in group.names}
    named = len(report.nodes) <= _MOST_NAMED_CELLS
    yield '<p class="legend">'
    for status, count in grouping.tally(groups).items():
        yield f'<span><span class="cell {status}">{_MARKS[status]}</span> {count:,} {status}</span>'
    yield f'</p><div class="grid{" named" if named else ""}">'
    for node in report.nodes:
        group = groups[places[node.name]]
        tip = escape(f"{node.name}: {'; '.join([group.status, group.description, *group.causes])}")
        label = f"{_MARKS[group.status]} {escape(node.name) if named else ''}".strip()
        # Only the odd nodes take the keyboard's focus.
        focus = ' tabindex="-1"' if group is groups[-1] else ""
        yield (
            f'<a class="cell {group.status}" href="#group-{places[node.name]}" title="{tip}"'
            f"{focus}>{label}</a>"
        )
    yield "</div>"


def _group_rows(groups: Sequence[NodeGroup]) -> Iterator[str]:
    for index, group in enumerate(groups):
        yield (
            f'<tr id="group-{index}"><td>{html_badge(group.status)}</td>'
            f"<td>{_range(group.names)}</td><td>{len(group.names):,}</td>"
            f'<td class="found">{escape(group.description)}</td>'
            f'<td class="causes">{"<br>".join(map(escape, group.causes))}</td></tr>'
        )


def _problem(problem: Problem) -> Iterator[str]:
    where = f" on {_range(problem.nodes)}" if problem.nodes else ""
    yield f'<article class="edge-{problem.status}">'
    yield f"<h3>{html_badge(problem.status)} {escape(problem.cause)}{where}</h3>"
    yield f'<p class="aside">{escape(", ".join(problem.subjects))}</p>'
    yield from (f"<p>{html_prose(message)}</p>" for message in problem.messages)
    if problem.remedy:
        yield f"<p><strong>To do:</strong> {html_prose(problem.remedy)}</p>"
    yield "</article>"


def _body(report: Report, groups: Sequence[NodeGroup]) -> Iterator[str]:
    if groups:
        yield from _grid(report, groups)
    if problems := grouping.problems(report.findings):
        yield "<h2>Findings</h2>"
        yield from (line for problem in problems for line in _problem(problem))
    if groups:
        yield "<h2>Nodes</h2>"
        yield html_table(("Status", "Nodes", "Count", "Found", "Causes"), _group_rows(groups))
    for section in (*report.sections, *report.details):
        yield f"<h2>{escape(section.heading)}</h2>"
        cells = ("".join(f"<td>{escape(cell)}</td>" for cell in row) for row in section.rows)
        yield html_table((), (f"<tr>{row}</tr>" for row in cells))
    if passed := grouping.passed(report):
        yield "<h2>Passed</h2><ul>"
        yield from (f"<li>{escape(line)}</li>" for line in passed)
        yield "</ul>"
    yield from (f'<p class="aside">{html_prose(note)}</p>' for note in report.all_notes)


def render(report: Report) -> str:
    groups = grouping.summary_groups(report)
    headline = grouping.headline(report, groups)
    top = f"<h1>{html_badge(report.verdict)} {escape(headline)}</h1>"
    return html_page(f"{report.verdict.upper()}: {headline}", [top, *_body(report, groups)])
