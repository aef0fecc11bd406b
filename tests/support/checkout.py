"""A copy of the project as a user would clone it."""

import shutil
import subprocess

import pytest

from stackops.base import paths


def fresh_clone(folder):
    """A git repository of the working tree's files, without what git ignores."""
    if not shutil.which("git") or not (paths.ROOT / ".git").exists():
        pytest.skip("needs a git checkout")
    listing = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
    for name in subprocess.check_output(listing, cwd=paths.ROOT, text=True).split("\0")[:-1]:
        if (paths.ROOT / name).exists():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(paths.ROOT / name, folder / name, follow_symlinks=False)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in ("init -q", "add .", "commit -qm copy --no-verify --no-gpg-sign"):
        subprocess.run([*git, *words.split()], cwd=folder, check=True)
    return folder
