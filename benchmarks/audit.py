"""audit of cuBLASLt beside cuobjdump."""

from __future__ import annotations

import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from harness import STACKOPS, Ratio, side_by_side

# The peak of the resident memory, which is no less than the private memory.
_PEAK_KB = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], stdout=subprocess.DEVNULL, check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


def peak_megabytes(command: list[str]) -> float:
    return int(subprocess.check_output([sys.executable, "-c", _PEAK_KB, *command])) / 1000


def compare(library: Path, cuobjdump: Path) -> Iterator[Ratio]:
    audit = [STACKOPS, "audit", str(library), "--gpu", "H100", "--driver", "580.82.07"]
    ours, peer = side_by_side(audit, [cuobjdump, "-lelf", "-lptx", library], runs=5)
    yield Ratio("`audit` of cuBLASLt", ours, peer, "`cuobjdump -lelf -lptx`", faster_by=20)
    yield Ratio("its peak memory", peak_megabytes(audit), 100, "the limit", at_most=1, unit="MB")


def measure() -> Iterator[Ratio]:
    from support import real_binaries

    return compare(real_binaries.cublas("libcublasLt.so.13"), real_binaries.cuobjdump())
