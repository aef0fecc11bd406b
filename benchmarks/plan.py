"""Any plan for abci against `spack --version`, and a refusal against stock Spack's."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import STACKOPS, Ratio, Unavailable, best_of, seconds, side_by_side

from stackops.spack_adapter import process

UPGRADE = "--cuda 12.9 --to-driver 580.82.07 --to-os rocky9"
REFUSAL = "--cuda 13.0 --to-driver 580.82.07 --to-os rocky9"
PLANS = (
    "--cuda 10.0.130",
    UPGRADE,
    REFUSAL,
    "--cuda newest",
    f"{UPGRADE} --add-gpu H100 --retire 8.0 --format markdown",
)
#: Upstream's recipes alone, asked for what the refused plan would add.
STOCK = "spack:\n  view: false\n  specs: ['openmpi +cuda cuda_arch=70 ^cuda@13.0']\n"


def measure() -> Iterator[Ratio]:
    if not (spack := process.own_spack()):
        raise Unavailable("needs Spack; run ./quickstart")
    variables = process.environment({"PYTHONDONTWRITEBYTECODE": ""})

    def plan(words: str) -> list[str]:
        return [STACKOPS, "plan", "-e", "abci", *words.split()]

    for words in PLANS:
        ours, peer = side_by_side(plan(words), [spack, "--version"], statuses=(0, 1), env=variables)
        yield Ratio(f"plan {words}", ours, peer, "spack --version", at_most=1)

    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spack.yaml").write_text(STOCK)
        stock = seconds([spack, "-e", folder, "concretize"], statuses=(1,), env=variables)
    ours = best_of(plan(REFUSAL), statuses=(1,), env=variables)
    yield Ratio("refuse CUDA 13 for a V100", ours, stock, "stock Spack's refusal", faster_by=200)
