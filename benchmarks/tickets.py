"""A ticket beside `spack --version`, and a job's log of 64 MiB beside one of 8 MiB."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import STACKOPS, Ratio, Unavailable, side_by_side

from stackops.base import paths
from stackops.spack_adapter import process

REAL = paths.ROOT / "tests" / "tickets" / "real"


def _log(path: Path, mebibytes: int) -> list[str | Path]:
    """NCCL's real log with ever other numbers, and an error at its end."""
    piece, error = ((REAL / f"{name}.txt").read_text() for name in ("nccl-healthy", "torch-oom"))
    count = ((mebibytes << 20) - len(error)) // len(piece)
    pieces = (piece.replace("1370", f"{number % 10_000:04}") for number in range(count))
    path.write_text("".join(pieces) + error)
    return [STACKOPS, "verify", "--from", path]


def measure() -> Iterator[Ratio]:
    if not (spack := process.own_spack()):
        raise Unavailable("needs Spack; run ./quickstart")
    variables = process.environment({"PYTHONDONTWRITEBYTECODE": ""})
    with tempfile.TemporaryDirectory() as name:
        ticket = Path(name, "ticket.txt")
        parts = ("torch-hidden.txt", "torch-collect-env.txt", "jax-info.txt")
        ticket.write_text("".join((REAL / part).read_text() for part in parts))
        command: list[str | Path] = [STACKOPS, "verify", "--from", ticket]
        ours, peer = side_by_side(command, [spack, "--version"], 15, (0, 1), env=variables)
        yield Ratio("verify --from a ticket", ours, peer, "spack --version", at_most=0.5)
        large, small = side_by_side(_log(Path(name, "64"), 64), _log(Path(name, "8"), 8), 2, (1,))
    yield Ratio("a log of 64 MiB", large, small, "one of 8 MiB", at_most=8.8)
