"""A plan for 600 roots of Spack's own CUDA recipes, against `spack find` in that environment.

The lock is made up: each of 200 recipes at its middle version, for three GPUs.
"""

from __future__ import annotations

import json
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import STACKOPS, Ratio, Unavailable, side_by_side

from stackops.base import paths
from stackops.spack_adapter import process

ROOTS = 600


def _write_site(folder: Path) -> None:
    from support import made_stacks

    cuda = {**made_stacks.spec("cuda", "12.2.0", external="/opt/cuda"), "hash": "d" * 32}
    roots: list[dict[str, object]] = []
    for recipe in sorted(
        paths.state().glob("spack-packages/repos/*/builtin/packages/*/package.py")
    ):
        text = recipe.read_text(encoding="utf-8")
        releases = re.findall(r'version\(\s*"([0-9][0-9.]*)"', text)
        for arch in ("70", "80", "90") if "CudaPackage" in text and releases else ():
            name, version = (
                recipe.parent.name.strip("_").replace("_", "-"),
                releases[len(releases) // 2],
            )
            made = made_stacks.spec(name, version, cuda, cuda=True, cuda_arch=[arch])
            roots.append(
                {**made, "hash": f"{len(roots):b}".translate({48: "a", 49: "b"}).rjust(32, "c")}
            )
    lock = made_stacks.lock(roots[:ROOTS], [cuda])
    specs = [
        f"{r['name']}@{r['version']} cuda_arch={70 + n % 3 * 10}"
        for n, r in enumerate(roots[:ROOTS])
    ]
    for root, spec in zip(lock["roots"], specs):
        root["spec"] = spec
    (folder / "spack.lock").write_text(json.dumps(lock))
    (folder / "spack.yaml").write_text(json.dumps({"spack": {"specs": specs, "view": False}}))


def measure() -> Iterator[Ratio]:
    if not (spack := process.own_spack()):
        raise Unavailable("needs Spack; run ./quickstart")
    variables = process.environment({"PYTHONDONTWRITEBYTECODE": ""})
    with tempfile.TemporaryDirectory() as folder:
        _write_site(Path(folder))
        words = ["--cuda", "13.0", "--driver", "580.95.05", "--gpu", "H100"]
        plan = [STACKOPS, "plan", "-e", folder, *words]
        ours, peer = side_by_side(plan, [spack, "-e", folder, "find"], runs=3, env=variables)
    yield Ratio(f"plan --cuda 13.0 for {ROOTS} roots", ours, peer, "spack find", at_most=5)
