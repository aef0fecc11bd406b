"""NVIDIA's installer and its log in /tmp, with several users. The runfile is a stand-in."""

import pytest

from support import environments
from support.recipes import script

pytestmark = pytest.mark.spack

# Like the real one, it is an archive with the installer in it, and crashes on another user's log.
RUNFILE = """\
if [ "$1" = --noexec ]; then mkdir "$4"; exec cp {installer} "$4/cuda-installer"; fi
exec {installer} "$@\""""
INSTALLER = """\
log={log}
grep -qs "another user" "$log" && kill -SEGV $$
echo "ours" > "$log"
echo "$*" > {folder}/installed
exit {status}"""
#: What is in the log beforehand, the installer's exit status, and whether its log can be moved.
CASES = {
    "clean": (None, 0, True),
    "failing": (None, 1, True),
    "own leftover": ("an earlier attempt", 0, True),
    "another user's": ("another user", 0, True),
    "another user's, and an unknown installer": ("another user", 0, False),
}


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    """For each case: the outcome, the installer's arguments, and what the shared log holds."""
    root, requests = tmp_path_factory.mktemp("shared-host"), {}
    folders = {name: root / str(number) for number, name in enumerate(CASES)}
    for name, (before, status, movable) in CASES.items():
        folder = folders[name]
        (folder / "stage").mkdir(parents=True)
        log = folder / "cuda-installer.log"
        if before:
            log.write_text(before)
        spelled = log if movable else f"{folder}/./{log.name}"
        commands = INSTALLER.format(log=spelled, folder=folder, status=status)
        installer = script(folder / "installer", commands)
        requests[name] = {
            "runfile": str(script(folder / "runfile", RUNFILE.format(installer=installer))),
            "log": str(log),
            "stage": str(folder / "stage"),
            "another_users": before == "another user",
        }
    outcomes = environments.ask(environments.with_specs(root, []), "cuda_installer", requests)

    def text(path):
        return path.read_text().strip() if path.exists() else None

    return {
        name: (outcomes[name], text(folder / "installed"), text(folder / "cuda-installer.log"))
        for name, folder in folders.items()
    }


@pytest.mark.parametrize("case", ["clean", "own leftover"])
def test_an_install_leaves_no_log_for_the_next_user(runs, case):
    assert runs[case] == ("installed", "--silent", None)


def test_a_failed_install_leaves_none_either(runs):
    outcome, _, log = runs["failing"]
    assert ("status 1" in outcome, log) == (True, None)


def test_another_users_log_stops_nothing_and_is_left_alone(runs):
    assert runs["another user's"] == ("installed", "--silent", "another user")


def test_an_installer_whose_log_cannot_be_moved_says_who_can_help(runs):
    outcome, arguments, _ = runs["another user's, and an unknown installer"]
    assert ("Ask that user or root" in outcome, arguments) == (True, None)
