"""The table of evidence in docs/abci-2018.md, against the lock and the tests that it names."""

import re

import pytest

from stackops.base import paths
from stackops.stack.select import from_lock

PAGE = (paths.ROOT / "docs/abci-2018.md").read_text()
ROWS = re.findall(r"^\| `(\S+)@(\S+)` \| (\S+) \| ([a-z ]+) \| `(\w+)` \|$", PAGE, re.MULTILINE)
#: Roots of the environment that the guide uses and doesn't build.
NOT_IN_THE_GUIDE = {"cuda", "gcc", "stackops-checks"}


def test_the_table_has_the_28_builds_of_the_lock():
    builds = from_lock(paths.ENVIRONMENTS / "abci/reference.lock").builds
    roots = [build for build in builds if build.root and build.name not in NOT_IN_THE_GUIDE]
    assert len(ROWS) == 28
    assert sorted(row[:3] for row in ROWS) == sorted(
        (build.name, build.version, build.cuda or "none") for build in roots
    )


@pytest.mark.parametrize("name, level, test", sorted({(row[0], *row[3:]) for row in ROWS}))
def test_each_level_is_backed_by_a_test_of_its_kind(name, level, test):
    kind = "test_fidelity.py" if level == "commands checked" else "test_real_builds.py"
    texts = [path.read_text() for path in paths.ROOT.glob(f"tests/*/{kind}")]
    (text,) = [text for text in texts if f"def {test}(" in text]
    assert f"| {level} | The " in PAGE
    if level != "commands checked":
        body = text.partition(f"def {test}(")[2].partition("\ndef ")[0]
        assert re.search(rf'standalone_tests\([^)]*"{name}"\)', body)
        assert f"| `{name}` | " in PAGE.partition("What the higher levels cover")[2].split("##")[0]
