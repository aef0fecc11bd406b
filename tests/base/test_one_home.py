import re

import pytest

from stackops.base import paths

# The check programs run inside a framework's own Python, without stackops.
SOURCES = [path for path in paths.PACKAGE.rglob("*.py") if path.parent.name != "programs"]


@pytest.mark.parametrize(
    ("pattern", "home"),
    [(r"(import|from) subprocess|os\.(system|popen)\(", "processes"), (r"import fcntl", "locks")],
)
def test_plumbing_has_one_home(pattern, home):
    users = [path for path in SOURCES if re.search(pattern, path.read_text())]
    assert users == [paths.PACKAGE / "base" / f"{home}.py"]
