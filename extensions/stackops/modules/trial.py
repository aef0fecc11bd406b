"""Load and unload every build of a new tree in the module programs that this machine has."""

from __future__ import annotations

import os
import shutil
import tempfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from stackops.base import processes
from stackops.base.messages import progress, refuse_all
from stackops.modules.tree import Choice, Tree, companions

_SECONDS = 120
# The first argument is the module program, and the rest are the names to load.
_SCRIPT = """
program=$1; shift
eval "$("$program" sh load "$@" || echo false)" || exit
/usr/bin/env -0; printf '\\0'
eval "$("$program" sh purge || echo false)" || exit
/usr/bin/env -0
"""
# What a module program needs in order to start. The site's own modules stay out of the test.
_PASSED_ON = ("PATH", "LANG", "LC_ALL", "LC_CTYPE", "LUA_PATH", "LUA_CPATH", "TCL_LIBRARY")


def module_programs() -> dict[str, str]:
    """The commands behind `module`, by the name of the program."""
    places = {
        "Environment Modules": os.environ.get("MODULES_CMD") or shutil.which("modulecmd"),
        "Lmod": os.environ.get("LMOD_CMD"),
    }
    return {name: path for name, path in places.items() if path and os.access(path, os.X_OK)}


def _variables(listing: str) -> dict[str, str]:
    return dict(line.partition("=")[::2] for line in listing.split("\0"))


def _fault(program: str, start: dict[str, str], names: list[str], choice: Choice) -> str | None:
    command = ["/bin/sh", "-c", _SCRIPT, "load-test", program, *names]
    done = processes.run(command, _SECONDS, env=start)
    if done.timed_out:
        return f"it did not end within {_SECONDS} s"
    if done.returncode:
        return " ".join(done.stderr.split())[:400] or "it failed without a message"
    loaded, purged = map(_variables, done.stdout.split("\0\0", 1))
    for action, variable, value, separator in choice["changes"]:
        held = loaded.get(variable, "")
        parts = [held] if action == "set" else held.split(separator)
        # Lmod tidies the slashes of a path.
        if value and os.path.normpath(value) not in map(os.path.normpath, parts):
            return f"{value} is missing from {variable}"
        before = start.get(variable, "").split(":")
        if value not in ("", *before) and value in purged.get(variable, "").split(":"):
            return f"{variable} still contains {value} after the unload"
    return None


def load_test(folder: Path, tree: Tree, names: Iterable[str]) -> None:
    """Raises unless each build of `names` loads, sets what it should, and unloads."""
    programs = module_programs()
    builds = [
        (
            [name]
            if choice["loads"] and len(module["builds"]) == 1
            else [*companions(choice), name],
            choice,
        )
        for name in names
        if (module := tree["modules"].get(name))
        for choice in module["builds"]
    ]
    if not builds:
        return
    if not programs:
        progress("no module program was found (MODULES_CMD, LMOD_CMD), so no load test was run")
        return
    with tempfile.TemporaryDirectory() as home, ThreadPoolExecutor(os.cpu_count()) as pool:
        start = {name: os.environ[name] for name in _PASSED_ON if name in os.environ}
        start.update(HOME=home, MODULEPATH=str(folder), LMOD_IGNORE_CACHE="1")
        for title, program in programs.items():
            progress(f"load-testing {len(builds)} builds in {title}")
            results = pool.map(partial(_fault, program, start), *zip(*builds))
            faults = [
                f"`module load {' '.join(load)}`: {fault}"
                for (load, _), fault in zip(builds, results)
                if fault
            ]
            refuse_all(f"the load test in {title} failed, so nothing was published", faults)
