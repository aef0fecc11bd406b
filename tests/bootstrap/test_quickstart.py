"""./quickstart, from a fresh clone and in this checkout."""

import os
import re

import pytest

from support.checkout import fresh_clone, quickstart, shell


@pytest.mark.integration
def test_without_spack_it_does_the_rest_and_stays_in_the_checkout(tmp_path):
    clone, home = fresh_clone(tmp_path / "a clone"), tmp_path / "home"
    home.mkdir()
    (tmp_path / "gitconfig").write_text(
        '[url "file:///absent/"]\ninsteadOf = https://github.com/\n'
    )
    variables = {"HOME": str(home), "GIT_CONFIG_GLOBAL": str(tmp_path / "gitconfig")}
    # pip's own settings stay where the user has them.
    variables["XDG_CONFIG_HOME"] = os.environ.get(
        "XDG_CONFIG_HOME", os.path.expanduser("~/.config")
    )
    done = shell("./quickstart", clone, **variables)
    assert done.returncode == 0, done.stderr
    assert re.search(r"(?sm)\A(OK|WARN|FAIL|UNKNOWN): .*try these in another terminal", done.stdout)
    assert "Nothing was built" in done.stdout
    assert "SPACK_ROOT=/path/to/spack" in done.stdout
    again = shell("./quickstart --require-spack", clone, **variables)
    assert again.returncode == 2
    assert "Installing" not in again.stderr
    assert shell(". ./activate && stackops plan -e abci --cuda 10.0", clone).returncode == 1
    assert shell("git status --porcelain", clone).stdout == ""
    # pip asks rustc for its version, and where that is rustup's, rustup makes itself a folder.
    assert {each.name for each in home.iterdir()} <= {".rustup"}


@pytest.mark.workstation
def test_it_checks_first_and_ends_with_working_modules():
    done = quickstart()
    order = ["Checking this machine", "stackops preflight", "Installing workstation", "Publishing"]
    places = [done.stderr.index(step) for step in order]
    assert places == sorted(places)
    assert "gives mpirun (Open MPI) 4.1" in done.stdout
