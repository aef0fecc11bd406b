import json

import pytest

from stackops import cli


@pytest.fixture
def ask(tmp_path, capsys):
    """What `verify` prints for a ticket."""

    def ask(ticket, *words):
        path = tmp_path / "ticket"
        path.write_bytes(ticket if isinstance(ticket, bytes) else ticket.encode())
        cli.main(["verify", "--from", str(path), *words])
        return capsys.readouterr().out

    return ask


@pytest.fixture
def findings(ask):
    """The findings that decide the verdict."""

    def findings(ticket, *words):
        report = json.loads(ask(ticket, "--format", "json", *words))
        return [each for each in report["findings"] if each["status"] == report["verdict"]]

    return findings


@pytest.fixture
def answer(findings):
    """The verdict with its causes, as in "fail cpu-only-build"."""

    def answer(ticket, *words):
        found = findings(ticket, *words)
        return " ".join([found[0]["status"], *sorted({each["cause"] for each in found})])

    return answer
