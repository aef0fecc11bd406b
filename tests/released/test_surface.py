"""What was released keeps working. Additions pass, and removals fail."""

import subprocess
import sys

import pytest

from stackops.base import paths
from stackops.plan import plan_file
from support import causes_page, surface


@pytest.mark.parametrize(
    "area", [pytest.param(a, marks=[pytest.mark.spack] * (a == "recipes")) for a in surface.AREAS]
)
def test_nothing_released_is_gone(area, tmp_path):
    released = surface.recorded(area)
    assert released
    gone = released - set(surface.AREAS[area](tmp_path))
    # A recipe may go only with an upgrade step.
    changelog = (paths.ROOT / "CHANGELOG.md").read_text()
    explained = {
        line for line in gone if area == "recipes" and f"`{line.split()[0]}`" in changelog
    } & {line for line in gone if not (paths.RECIPES / line.split()[0].replace("-", "_")).exists()}
    assert sorted(gone - explained) == []


def test_every_released_cause_is_registered():
    assert surface.recorded("causes") <= {row["cause"] for row in causes_page.REGISTRY}


@pytest.mark.parametrize(
    "code",
    [
        "from stackops.cli import run",
        "import stackops.sources.catalog",
        "import stackops.spack_adapter.reference",
    ],
)
def test_the_released_python_names_exist(code):
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_plan_keeps_the_digest_by_which_its_journal_knows_it():
    stored = surface.RECORDED / "stored"
    recorded = (stored / "plan-identity.txt").read_text().strip()
    assert plan_file.read(stored / "plan.json").identity == recorded
