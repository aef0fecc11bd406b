"""Set up stackops and Spack inside this checkout, then build, verify and publish `workstation`.

It needs no root, and can be interrupted and run again.
"""

from __future__ import annotations

import argparse
import os
import shlex
import subprocess
import sys

from stackops.base import paths
from stackops.base.errors import StackopsError
from stackops.bootstrap import prerequisites, python_env, spack_setup
from stackops.bootstrap.steps import alone, guarded, say, step
from stackops.spack_adapter import process

_WORKSTATION = paths.ENVIRONMENTS / "workstation"
_VERDICTS = {
    0: "it works",
    1: "verify found a fault, shown above",
    3: "nothing failed, but part of it could not be checked here, as shown above",
}


def _stackops(
    *words: str, accept: tuple[int, ...] = (0,), capture: bool = False
) -> tuple[int, str]:
    done = subprocess.run(
        [sys.executable, "-m", "stackops", *words],
        env=process.environment(),
        stdout=subprocess.PIPE if capture else None,
        text=True,
        check=False,
    )
    if done.returncode not in accept:
        raise StackopsError(f"`stackops {shlex.join(words)}` failed; see above")
    return done.returncode, done.stdout or ""


def _install() -> list[str]:
    from stackops.sources.workstation import prepare

    step("Getting the sources of workstation, and fitting it to this machine")
    fitted = prepare(_WORKSTATION, lambda line: say(f"    {line}"))
    say(f"    {fitted}")
    spack_setup.spack("concretize", "-e", _WORKSTATION, "concretize")
    _stackops("mirror", "fill", "-e", "workstation", capture=True)
    step("Installing workstation (the first time, Open MPI takes 10 to 20 minutes on 2 cores)")
    spack_setup.spack("install", "-e", _WORKSTATION, "install")
    return [f"installed workstation: {fitted}"]


def _verify() -> tuple[int, list[str]]:
    step("stackops verify -e workstation --run")
    status, _ = _stackops("verify", "-e", "workstation", "--run", accept=tuple(_VERDICTS))
    return status, [f"verified it: {_VERDICTS[status]}"]


def _publish() -> list[str]:
    from stackops.stack.select import from_environment

    root = paths.state() / "modules"
    names = {build.name for build in from_environment(_WORKSTATION).builds}
    load = [name for name in ("cuda", "openmpi") if name in names]
    step("Publishing its modules")
    _stackops("modules", "publish", "-e", "workstation", "--root", str(root), "--allow-removals")
    _, script = _stackops("modules", "env", "--root", str(root), *load, capture=True)
    loaded = subprocess.run(
        ["sh", "-c", f"{script}\nmpirun --version"], capture_output=True, text=True, check=False
    )
    if loaded.returncode:
        raise StackopsError(f"mpirun fails with the modules loaded: {loaded.stderr.strip()}")
    return [
        f"published modules in {os.path.relpath(root / 'current')};"
        f" loading {' and '.join(load)} gives {loaded.stdout.splitlines()[0]}"
    ]


def _farewell(done: list[str], no_spack: str | None) -> None:
    commands = [". ./activate"]
    if not no_spack:
        commands += [
            "spack env activate workstation && spack install && spack stackops verify --run",
            "spack env activate abci && spack stackops mirror status",
        ]
    commands += [
        "stackops verify --cuda 13.0 --driver 580.82.07 --gpu V100",
        "stackops plan -e abci --cuda 12.9 --to-driver 580.82.07",
    ]
    print("\nDone:", *(f"  - {line}" for line in done), sep="\n")
    if no_spack:
        print(f"\nNothing was built, because there is no Spack: {no_spack}.")
        print(spack_setup.HOW_TO_SUPPLY)
    print("\nNext:", *(f"  {command}" for command in commands), sep="\n")


def main() -> int:
    parser = argparse.ArgumentParser(prog="./quickstart", description=__doc__)
    spack_setup.add_options(parser)
    parser.add_argument("--no-build", action="store_true", help="set up, but install nothing")
    args = parser.parse_args()
    with alone():
        python_env.prepare("spack")
        python_env.enter("stackops.bootstrap.quickstart")
        no_spack = spack_setup.obtain(args)
        tools = "stackops" if no_spack else "stackops and Spack"
        done = [f"set up {tools} in {os.path.relpath(paths.state())}"]
        status = 0
        if not no_spack:
            prerequisites.require(prerequisites.TO_BUILD, "Building")
            spack_setup.find_build_tools()
        if not no_spack and not args.no_build:
            done += _install()
            status, verified = _verify()
            done += verified + (_publish() if status != 1 else [])
    step("stackops verify -e abci --site")
    _stackops("verify", "-e", "abci", "--site")
    _farewell([*done, "judged ABCI's 2018 stack against its nodes"], no_spack)
    return int(status == 1)


if __name__ == "__main__":
    sys.exit(guarded("quickstart", main))
