"""`spack stackops verify` beside the cheapest command that Spack has for an environment."""

from __future__ import annotations

from collections.abc import Iterator

from harness import Ratio, Unavailable, side_by_side

from stackops.base import paths
from stackops.spack_adapter import process


def measure() -> Iterator[Ratio]:
    spack = process.own_spack()
    if not spack or not (paths.ENVIRONMENTS / "workstation" / "spack.lock").exists():
        raise Unavailable("run ./quickstart first")
    for name, options in (("workstation", []), ("abci", ["--site"])):
        active = {"SPACK_ENV": str(paths.ENVIRONMENTS / name), "PYTHONDONTWRITEBYTECODE": ""}
        ours, peer = side_by_side(
            [spack, "stackops", "verify", *options],
            [spack, "env", "status"],
            statuses=(0, 3),
            env={**process.environment(), **active},
        )
        what = f"`{' '.join(['spack stackops verify', *options])}` in `{name}`"
        yield Ratio(what, ours, peer, "`spack env status`", at_most=1.3)
