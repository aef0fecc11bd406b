"""Predict a change on a site with real toolkits, carry it out, and run everything."""

import json
import re
import shutil
import sys

import pytest

from stackops.base import paths
from support import cluster, module_programs, real_site
from support.made_environments import torch_venv, write
from support.made_sites import Site

pytestmark = pytest.mark.integration


def failing(jobs, program, site):
    found = set()
    for subject, command in jobs.items():
        with module_programs.Session(program, "bash", "", MODULEPATH=str(site.modules)) as shell:
            found |= {subject} if shell.run(command).status else set()
    return found


@pytest.mark.parametrize("name", module_programs.PROGRAMS)
def test_what_fails_is_exactly_what_was_predicted(bare_site, name):
    site, program = bare_site.use(name), module_programs.program(name)
    jobs = real_site.build(site.home)
    site.survey()
    # On a machine with a GPU, what has no code for it fails from the start.
    anyway = failing(jobs, program, site)
    assert all("ampere" in each for each in anyway)

    def predicted(*words):
        return {e["subject"] for e in site.plan(*words)["affected"] if e["status"] == "fail"}

    by_default, by_retiring = predicted("--default", "cuda/13.0"), predicted("--retire", "12.9")
    site.default("cuda/13.0")
    assert failing(jobs, program, site) - anyway == by_default
    (site.modules / "cuda/12.9").unlink()
    shutil.rmtree(site.apps / "cuda/12.9")
    assert failing(jobs, program, site) - anyway == by_retiring
    assert (len(jobs), len(by_default), len(by_retiring)) == (19, 4, 11)


def test_the_manuals_job_array_on_real_slurm(tmp_path, capsys, monkeypatch):
    page = (paths.ROOT / "docs/survey.md").read_text()
    script, submit = re.findall(r"```\w+\n((?:#!/bin/sh\n#SBATCH|ls -d ).*?)```", page, re.S)
    site = Site(tmp_path, capsys, monkeypatch)
    for name in ("ann", "bob b", "cy", "dee", "eve"):
        torch_venv(site.users / name / "venv")
    write(tmp_path / "survey.sbatch", script.replace("0-15", "0-2"))
    write(tmp_path / "bin/stackops", f'#!/bin/sh\nexec {sys.executable} -m stackops "$@"\n').chmod(
        0o755
    )
    commands = submit.replace("/home/*/ /projects/*/", f"{site.users}/*/").replace("site.db ", "")
    with cluster.running(tmp_path, "slurm") as slurm:
        done = slurm.attempt(
            "sh", "-ec", f"PATH={tmp_path}/bin:$PATH\n{commands.strip()} --format json"
        )
    assert len(list(tmp_path.glob("part-*.db"))) == 3, done.stderr
    plan = json.loads(done.stdout[done.stdout.index("{") :])
    assert [each["cause"] for each in plan["affected"]] == ["no-kernel-image"] * 5
