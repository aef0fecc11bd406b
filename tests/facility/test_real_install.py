"""`facility`, really installed in a fresh clone and into an empty store."""

import os
import shlex

import pytest

from stackops.base import paths
from stackops.compat import versions
from stackops.sources.mirror import default_folder
from support import evidence, module_programs, tools
from support.checkout import fresh_clone, shell

pytestmark = [pytest.mark.spack, pytest.mark.slow]

JOB = ". ./activate && spack env activate facility && spack install && spack stackops verify --run"


def test_facility_installs_and_works_through_its_modules(tmp_path):
    clone = fresh_clone(tmp_path / "clone")
    # The sources are gigabytes, so they are kept for the next run.
    default_folder().mkdir(exist_ok=True)
    (clone / ".state").mkdir()
    (clone / ".state/mirror").symlink_to(default_folder())
    checked = (
        "In a fresh clone, quickstart installs the stack and `verify --run` finds no fault. For"
        " each toolkit, the modules load, nvcc compiles, programs link cuDNN and NCCL, and two"
        " ranks exchange host buffers over UCX."
    )
    with evidence.recording(checked) as record:
        copies = {"--spack": "spack", "--packages": "spack-packages"}
        options = shlex.join(f"{flag}={paths.state() / name}" for flag, name in copies.items())
        log = tmp_path / "quickstart.log"
        if shell(f"./quickstart --stack facility {options} >{log} 2>&1", clone).returncode:
            if "missing-system-package" in log.read_text():
                tools.missing(f"facility needs system packages, which {log} names")
            pytest.fail(log.read_text())
        has_gpu = os.path.exists("/dev/nvidiactl")
        done = shell(JOB, clone)
        assert done.returncode == (0 if has_gpu else 3), done.stdout + done.stderr

        published = sorted((clone / ".state/modules-facility/current/cuda").glob("1[23].*.*"))
        assert len(published) == 2
        for name in module_programs.PROGRAMS:
            for series in (versions.series(file.name) for file in published):
                command = module_programs.program(name).command
                done = shell(f"tests/facility/through-modules.sh {command} {series}", clone)
                assert done.returncode == 0, done.stdout + done.stderr
        lock = clone / "environments/facility/spack.lock"
        record.add(lock, "openmpi", "ucx")
        record.add(lock, "cuda", "cudnn", "nccl", ran=has_gpu)
