"""Fixtures that the tests of plan and apply share."""

import json
import shutil
from types import SimpleNamespace

import pytest

from stackops import cli
from stackops.base import paths


@pytest.fixture
def abci(tmp_path):
    """The committed environment alone, whatever has been concretized in the checkout."""
    folder = tmp_path / "abci"
    folder.mkdir()
    for name in ("spack.yaml", "site.yaml", "reference.lock"):
        shutil.copy(paths.ENVIRONMENTS / "abci" / name, folder)
    return folder


@pytest.fixture
def command(capsys):
    """Run stackops in this process, which is ten times as quick as starting it."""

    def run(*words):
        status = cli.main(list(map(str, words)))
        out, err = capsys.readouterr()
        return SimpleNamespace(status=status, out=out, err=err)

    return run


@pytest.fixture
def plan(command, abci):
    """The JSON of a plan, with the exit status checked against its verdict."""

    def run(*words, env=abci):
        done = command("plan", "-e", env, *words, "--format", "json")
        assert done.out, done.err
        report = json.loads(done.out)
        assert done.status == {"ok": 0, "warn": 0, "fail": 1, "unknown": 3}[report["verdict"]]
        steps = {}
        for step in report["steps"]:
            steps.setdefault(step["action"], []).append(step["subject"])
        causes = {f["cause"] for f in report["findings"] if f["status"] == report["verdict"]}
        return SimpleNamespace(**report, subjects=steps, causes=causes)

    return run


@pytest.fixture
def site_facts(tmp_path, monkeypatch):
    """The site's own facts file, not yet written."""
    (tmp_path / "site-files").mkdir()
    monkeypatch.setenv("STACKOPS_SITE_DIR", str(tmp_path / "site-files"))
    return tmp_path / "site-files" / "facts.yaml"
