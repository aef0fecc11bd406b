"""What users can depend on, observed from outside as one line for each fact.

To record a release, run this file with that release's package first on the import path:

    PYTHONPATH=RELEASE/extensions python tests/support/surface.py [AREA...]

The lines are added to tests/released/AREA.txt, and none is ever removed.
"""

import argparse
import contextlib
import io
import json
import sys
import tempfile
from pathlib import Path
from unittest import mock

import stackops
from stackops import cli

RECORDED = Path(__file__).parents[1] / "released"
FORMATS = Path(__file__).parents[1] / "formats"
CHECKOUT = Path(stackops.__file__).resolve().parents[2]


def call(*words):
    """The exit status and standard output of a command."""
    with (
        contextlib.redirect_stdout(io.StringIO()) as out,
        contextlib.redirect_stderr(io.StringIO()),
    ):
        return cli.main([str(word) for word in words]), out.getvalue()


def _parser_lines(parser):
    yield parser.prog
    for action in parser._actions:
        for name in action.option_strings or ["ARGUMENT"]:
            yield f"{parser.prog} {name}" + ("" if action.nargs == 0 else " VALUE")
            if action.nargs in ("+", "*"):
                yield f"{parser.prog} {name} VALUE VALUE"
            yield from (f"{parser.prog} {name} {choice}" for choice in action.choices or ())
        if isinstance(action, argparse._SubParsersAction):
            for below in action.choices.values():
                yield from _parser_lines(below)


def commands(folder):
    overview = call("--help")[1].partition("commands:\n")[2].partition("\n\n")[0]
    for name in (line.split()[0] for line in overview.splitlines() if line[2] != " "):
        stop = {"autospec": True, "side_effect": KeyboardInterrupt}
        with mock.patch.object(argparse.ArgumentParser, "parse_known_args", **stop) as parse:
            call(name)
        yield from _parser_lines(parse.call_args.args[0])


def modules(folder):
    lock = CHECKOUT / "environments" / "abci" / "reference.lock"
    for module in json.loads(call("modules", "list", "--lock", lock, "--format", "json")[1])[
        "modules"
    ]:
        yield from (module["name"], *module["also"])


AREAS = {"commands": commands, "modules": modules}


def recorded(area):
    path = RECORDED / f"{area}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


if __name__ == "__main__":
    for area in sys.argv[1:] or AREAS:
        with tempfile.TemporaryDirectory() as scratch:
            lines = sorted({*recorded(area), *AREAS[area](Path(scratch))})
        (RECORDED / f"{area}.txt").write_text("".join(f"{line}\n" for line in lines))
