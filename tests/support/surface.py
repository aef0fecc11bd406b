"""What users can depend on, observed from outside as one line for each fact.

To record a release, run this file with that release's package first on the import path:

    PYTHONPATH=RELEASE/extensions python tests/support/surface.py [AREA...]

The lines are added to tests/released/AREA.txt, and none is ever removed.
"""

import argparse
import contextlib
import hashlib
import io
import json
import os
import re
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

import stackops
from stackops import cli
from stackops.spack_adapter import process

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
    listing = json.loads(call("modules", "list", "--lock", lock, "--format", "json")[1])
    for module in listing["modules"]:
        yield from (module["name"], *module["also"])


# Each runs with --format json in a directory that _prepare has filled, in this order.
_SCENARIOS = """\
verify -e abci --site
verify --cuda 13.0 --driver 470.82 --gpu V100
verify --cuda 12.4 --driver 525.60.13 --gpu A100
verify --cuda 12.4 --driver 550.54.14
verify --cuda nonsense
verify --cuda 12.4 --from formats/node-report-v1.txt --since old.txt
verify -e stored/environment --site
verify --from fleet-run
verify --lock mpi.lock --run --baseline formats/baseline-v1.json
audit kernel.ptx --driver 580.82.07 --gpu V100 H100
plan -e abci --cuda 10.0
plan -e abci --cuda 10.0 --to-driver 410.104
plan -e abci --add-gpu H100
plan -e abci --retire 8.0
apply stored/plan.json -e stored/environment --driver 396.44 --gpu V100
apply stored/plan.json -e stored/environment --driver 410.104 --gpu V100
fleet --via local --out fleet --cuda 12.4
modules list --manifest formats/manifest-v1.yaml
modules list --root modules
modules history --root modules
modules diff --root modules
mirror status -e abci
""".splitlines()
# Their exit status depends on the machine's GPUs, or on what its mirror has.
_OF_THIS_MACHINE = ("fleet", "mirror", "verify --lock mpi.lock")


def _prepare(folder):
    for source in (FORMATS, RECORDED / "stored"):
        shutil.copytree(source, folder / source.name)
    (folder / "fleet-run" / "g0001").mkdir(parents=True)
    shutil.copy(FORMATS / "node-report-v1.txt", folder / "fleet-run" / "g0001" / "node.txt")
    shutil.copy(FORMATS / "run-checks-v1.json", folder / "fleet-run" / "g0001" / "run-checks.json")
    (folder / "kernel.ptx").write_text(".version 7.8\n.target sm_80\n")
    (folder / "old.txt").write_text("Driver Version: 470.82\nGPU 0: Tesla T4 (UUID: GPU-0)\n")
    mpi = {"name": "openmpi", "version": "4.1.8", "external": {"path": str(folder)}}
    lock = {"roots": [{"hash": "a"}], "concrete_specs": {"a": mpi}}
    meta = {"file-type": "spack-lockfile", "lockfile-version": 6}
    (folder / "mpi.lock").write_text(json.dumps({"_meta": meta, **lock}))
    (folder / "cuda" / "bin").mkdir(parents=True)
    build = {"name": "cuda", "version": "9.0.176", "prefix": str(folder / "cuda")}
    (folder / "manifest.yaml").write_text(json.dumps({"builds": [build]}))
    publish = ("--manifest", "manifest.yaml", "--root", "modules", "--no-load-test")
    assert call("modules", "publish", *publish)[0] == 0


def _fields(value, path=""):
    if isinstance(value, dict):
        for key, below in value.items():
            yield f"{path}.{key}"
            yield from _fields(below, f"{path}.{key}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")


def reports(folder):
    """Exit statuses, JSON fields and metrics, also for files that the release stored."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        _prepare(folder)
        for scenario in _SCENARIOS:
            status, text = call(*scenario.split(), "--format", "json")
            fields = set(_fields(json.loads(text or "null")))
            if scenario.startswith(_OF_THIS_MACHINE):
                fields = {field for field in fields if ".gpus[]" not in field}
            else:
                yield f"{scenario}: exit {status}"
            yield from (f"{scenario}: {field}" for field in fields - {".notes"})
        metrics = call(*_SCENARIOS[1].split(), "--format", "prometheus")[1]
        yield from re.findall(r"(?m)^# TYPE (.*)", metrics)
    finally:
        os.chdir(before)


def formats(folder):
    """The examples of stored formats, which the tests of each area open, must never be edited."""
    for path in (CHECKOUT / "tests" / "formats").iterdir():
        if path.is_file():
            yield f"{path.name} {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"


_IN_SPACK = """
import importlib, spack.repo
repository = spack.repo.PATH.get_repo("abci")
for name in repository.all_package_names():
    print(name)
    recipe = repository.get_pkg_class(name)
    for variant in recipe.variant_names():
        for _, definition in recipe.variant_definitions(variant):
            for value in definition.values or ("",):
                print(f"{name} {variant}={getattr(value, 'value', value)}")
for name in (
    "sources.ExplainedSources sources.supplied_version cuda.CudaCode system.SystemLibrary"
    " standalone.compile_and_run variants.fixed_variant"
).split():
    module, _, member = name.partition(".")
    getattr(importlib.import_module("spack_repo.abci.build_systems." + module), member)
    print("build_systems." + name)
"""


def recipes(folder):
    """The recipes with their variants, and the documented names in build_systems."""
    (folder / "script.py").write_text(_IN_SPACK)
    repos = {"abci": str(CHECKOUT / "spack_repo" / "abci")}
    (folder / "spack.yaml").write_text(json.dumps({"spack": {"repos": repos, "view": False}}))
    done = process.run("-e", folder, "python", folder / "script.py", job="listing variants")
    return done.stdout.splitlines()


AREAS = {area.__name__: area for area in (commands, modules, reports, formats, recipes)}


def recorded(area):
    path = RECORDED / f"{area}.txt"
    return set(path.read_text().splitlines()) if path.exists() else set()


if __name__ == "__main__":
    for area in sys.argv[1:] or AREAS:
        with tempfile.TemporaryDirectory() as scratch:
            lines = sorted({*recorded(area), *AREAS[area](Path(scratch))})
        (RECORDED / f"{area}.txt").write_text("".join(f"{line}\n" for line in lines))
