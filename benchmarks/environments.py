"""audit of a real PyTorch venv beside `import torch`, and of its SIF beside unsquashfs."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from audit import peak_megabytes
from harness import STACKOPS, Ratio, best_of, seconds, side_by_side

NODE = ("--gpu", "H100", "--driver", "580.82.07")


def _of_venv(venv: Path, scratch: Path) -> Iterator[Ratio]:
    from support import tools

    audit = [STACKOPS, "audit", str(venv), *NODE]
    ours, peer = side_by_side(audit, [venv / "bin/python", "-c", "import torch"])
    yield Ratio("`audit` of a PyTorch venv", ours, peer, "`import torch`", at_most=0.25)
    trace = [tools.program("strace"), "-f", "-z", "-e", "trace=open,openat", "-o", scratch / "log"]
    seconds([*trace, *audit])
    opened = (scratch / "log").read_text().count(str(venv))
    yield Ratio("its files and directories opened", opened, 300, "the limit", at_most=1, unit="")
    yield Ratio("its peak memory", peak_megabytes(audit), 200, "the limit", at_most=1, unit="MB")


def _of_image(root: Path, scratch: Path) -> Iterator[Ratio]:
    from support import tools

    programs, image = tools.conda("apptainer", "apptainer") / "bin", scratch / "torch.sif"
    os.environ["PATH"] = f"{programs}:{os.environ['PATH']}"
    # The default level of gzip would take a quarter of an hour.
    seconds(["apptainer", "build", "--mksquashfs-args=-Xcompression-level 1", image, root])
    offset = image.open("rb").read(1 << 20).index(b"hsqs")
    peer = seconds(["unsquashfs", "-o", str(offset), "-d", scratch / "unpacked", image])
    audit = [STACKOPS, "audit", str(image), *NODE]
    yield Ratio("`audit` of its SIF", best_of(audit, 3), peer, "`unsquashfs`", at_most=0.25)
    yield Ratio("its peak memory", peak_megabytes(audit), 200, "the limit", at_most=1, unit="MB")


def measure() -> Iterator[Ratio]:
    from support import tools

    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        venv = scratch / "root" / "opt" / "venv"
        subprocess.run([sys.executable, "-m", "venv", venv], check=True)
        tools.pip_install(venv, "torch==2.14.1", "torchvision==0.29.1")
        yield from _of_venv(venv, scratch)
        (scratch / "root/etc").mkdir()
        (scratch / "root/usr").mkdir()
        shutil.copy("/etc/os-release", scratch / "root/etc")
        yield from _of_image(scratch / "root", scratch)
