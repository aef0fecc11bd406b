"""Ordinary environments of upstream's cudnn and nccl (cuda_arch=70), locked by real Spack.

The older lock is from the day of the 0.21 release, when Spack already called itself 0.22.0.dev0.
"""

import json
import shutil
from pathlib import Path

import pytest

from stackops.stack.select import from_lock

LOCKS = Path(__file__).with_name("upstream")


@pytest.mark.parametrize(("name", "cuda"), [("spack-0.21", "12.2.1"), ("spack-1.2", "12.2.1")])
def test_the_builds_are_read(name, cuda):
    nccl = next(each for each in from_lock(LOCKS / f"{name}.lock").runtime if each.name == "nccl")
    assert (nccl.cuda, nccl.cuda_archs, nccl.compiler) == (cuda, ("70",), "gcc@12.2.0")


@pytest.mark.parametrize(
    ("name", "causes"), [("spack-0.21", set()), ("spack-1.2", {"cudnn-drops-gpu"})]
)
def test_verify_sees_that_upstream_picked_a_cudnn_without_volta(stackops, name, causes):
    nodes = ("--driver", "535.104.05", "--gpu", "V100", "--format", "json")
    findings = json.loads(stackops("verify", "--lock", LOCKS / f"{name}.lock", *nodes).stdout)[
        "findings"
    ]
    assert {each["cause"] for each in findings if each["status"] != "ok"} == causes


@pytest.mark.parametrize("name", ["spack-0.21", "spack-1.2"])
def test_plan(stackops, tmp_path, name):
    shutil.copy(LOCKS / f"{name}.lock", tmp_path / "spack.lock")
    (tmp_path / "spack.yaml").write_text("spack:\n  specs: [nccl cuda_arch=70, cudnn]\n")
    nodes = ("--driver", "580.82.07", "--gpu", "V100", "--format", "json")
    plan = json.loads(stackops("plan", "-e", tmp_path, "--cuda", "12.9", *nodes).stdout)
    added = " ".join(step["subject"] for step in plan["steps"] if step["action"] == "add")
    assert {each["cause"] for each in plan["findings"] if each["status"] != "ok"} == {"not-solved"}
    assert "cudnn@9.10." in added and "nccl@" in added
