import re

import pytest

from stackops.base import paths

# The check programs run inside a framework's own Python, without stackops.
SOURCES = [path for path in paths.PACKAGE.rglob("*.py") if path.parent.name != "programs"]
NOT_YET_CONVERTED = {
    "sources",
    "spack_adapter",
}


@pytest.mark.parametrize(
    ("pattern", "home"),
    [(r"(import|from) subprocess|os\.(system|popen)\(", "processes"), (r"import fcntl", "locks")],
)
def test_plumbing_has_one_home(pattern, home):
    users = [path for path in SOURCES if re.search(pattern, path.read_text())]
    users = [path for path in users if path.parent.name not in NOT_YET_CONVERTED]
    assert users == [paths.PACKAGE / "base" / f"{home}.py"]
