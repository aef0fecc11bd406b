"""./quickstart, from a fresh clone and in this checkout."""

import os

import pytest

from stackops.base import paths
from support.checkout import fresh_clone, quickstart, shell, status_of_verify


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
    assert "WARN: abci on 1,088 nodes" in done.stdout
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
def test_the_main_job():
    state = {"STACKOPS_STATE": str(paths.state())}
    assert "gives mpirun (Open MPI) 4.1" in quickstart().stdout
    job = ". ./activate && spack env activate workstation && spack install && spack stackops verify"
    done = shell(f"{job} --run", paths.ROOT, **state)
    assert done.returncode == status_of_verify(), done.stdout + done.stderr
    assert "2 ranks" in done.stdout
