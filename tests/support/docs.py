"""The pages of the docs, and the page that is generated from the parsers."""

import argparse

from stackops.base import paths
from stackops.commands import dispatch

MANUAL = sorted((paths.ROOT / "docs").glob("*.md"))
PAGES = [paths.ROOT / "README.md", paths.ROOT / "CHANGELOG.md", *MANUAL]
COMMANDS_PAGE = paths.ROOT / "docs" / "commands.md"
_GENERATED = "<!-- From here on, generated from the parsers by tests/refresh_docs.py. -->\n"


def all_parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from all_parsers(below)


def _option_row(action):
    value = action.metavar or action.dest.upper()
    if action.choices:
        value = "\\|".join(map(str, action.choices))
    value = "" if action.nargs == 0 else value.replace("NAME|", "NAME\\|")
    value += "..." if action.nargs in ("+", "*") else ""
    name = " ".join(filter(None, [", ".join(action.option_strings), value]))
    meaning = ((action.help or "") % {"default": action.default}).replace("|", "\\|")
    return f"| `{name}` | {meaning} |"


def _section(parser):
    shown = [
        action
        for action in parser._actions
        if not isinstance(action, (argparse._HelpAction, argparse._SubParsersAction))
        and action.help != argparse.SUPPRESS
    ]
    table = ["| Argument | Meaning |", "|---|---|", *map(_option_row, shown)] if shown else []
    examples = [line.strip() for line in parser.epilog.splitlines()[1:]]
    parts = [
        f"{'#' * len(parser.prog.split())} {parser.prog}",
        (parser.description or "").strip(),
        "\n".join(table),
        "\n".join(["```sh", *examples, "```"]),
    ]
    return "\n\n".join(filter(None, parts))


def commands_page():
    parsers = [
        each for name in dispatch.COMMANDS for each in all_parsers(dispatch.command_parser(name))
    ]
    written = COMMANDS_PAGE.read_text().partition(_GENERATED)[0]
    return written + _GENERATED + "\n" + "\n\n".join(map(_section, parsers)) + "\n"
