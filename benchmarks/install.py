"""Quickstart's build of Open MPI beside a bare one, and preflight beside `spack find`.

The two builds run at the same time, each on its own half of the cores, so that a busy spell hits
both. Each compiles Open MPI, which takes minutes.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import STACKOPS, Ratio, Unavailable, seconds, side_by_side

from stackops.base import paths
from stackops.spack_adapter import process
from support import offline

_OPTIONS = """\
import shlex, spack.builder, spack.environment
spec = spack.environment.active_environment().matching_spec("openmpi")
print(shlex.join(spack.builder.create(spec.package).configure_args()))
"""


def _preflight() -> Iterator[Ratio]:
    for folder in sorted(lock.parent for lock in paths.ENVIRONMENTS.glob("*/spack.lock")):
        ours, peer = side_by_side(
            [STACKOPS, "preflight", "-e", folder],
            [process.require_spack("the benchmark"), "-e", folder, "find"],
            statuses=(0, 1),
            env={**process.environment(), "PYTHONDONTWRITEBYTECODE": ""},
        )
        yield Ratio(f"`preflight -e {folder.name}`", ours, peer, "`spack find`", at_most=2)


def _build(root: Path) -> Ratio:
    cores = sorted(os.sched_getaffinity(0))
    jobs = len(cores) // 2
    halves = [["taskset", "-c", ",".join(map(str, cores[at : at + jobs]))] for at in (0, jobs)]
    side = offline.concretized_workstation(root / "site")
    (root / "options.py").write_text(_OPTIONS)
    options = side.spack("python", root / "options.py").stdout.splitlines()[-1]
    (archive,) = (root / "site/mirror").rglob("*.tar.*")
    (root / "bare").mkdir()
    seconds(["tar", "xf", archive, "-C", root / "bare", "--strip-components=1"])
    bare = f"./configure --prefix={root}/prefix {options} && make -j{jobs} && make install"
    install = [process.require_spack("the benchmark"), "-e", side.folder, "install", f"-j{jobs}"]
    with ThreadPoolExecutor() as pool:
        ours = pool.submit(seconds, [*halves[0], *install], env=process.environment())
        peer = pool.submit(seconds, [*halves[1], "sh", "-c", bare], cwd=root / "bare")
    what = f"Installing `workstation` on {jobs} cores"
    peer_name = "`configure && make -j && make install` of its Open MPI"
    return Ratio(what, ours.result(), peer.result(), peer_name, at_most=1.25)


def measure() -> Iterator[Ratio]:
    if not process.own_spack() or len(os.sched_getaffinity(0)) < 2:
        raise Unavailable("needs Spack and two cores")
    yield from _preflight()
    with tempfile.TemporaryDirectory(prefix="stackops-install-") as root:
        yield _build(Path(root))
