import json

import pytest

from stackops import cli

H100 = ("--gpu", "H100", "--driver", "580.82.07")


@pytest.fixture
def audit(capsys):
    """The JSON report, with `answer` for its verdict and the causes of that status."""

    def audit(path, *words, node=H100):
        cli.main(["audit", str(path), *map(str, words), *node, "--format", "json"])
        report = json.loads(capsys.readouterr().out)
        worst = [each for each in report["findings"] if each["status"] == report["verdict"]]
        report["answer"] = " ".join([report["verdict"], *sorted({f["cause"] for f in worst})])
        report["said"] = json.dumps(worst)
        return report

    return audit
