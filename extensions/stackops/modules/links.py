"""Links to the builds under readable paths, such as /apps/openmpi/2.1.3/gcc4.8.5.

ROOT/links.json records each link and directory before it is made. Nothing else is ever changed.
"""

from __future__ import annotations

import os
from contextlib import suppress
from pathlib import Path

from stackops.base import files, stored
from stackops.base.messages import warn
from stackops.modules.tree import Tree, folders_of

_FORMAT = stored.Format(
    "module-links", "a list of links", "links", "Remove that file, and the links that it lists."
)


def _wanted(tree: Tree, apps: Path) -> dict[str, str]:
    """Of builds with one path, the first has it: the one for the newest CUDA."""
    prefixes: dict[str, str] = {}
    for module in reversed(tree["modules"].values()):
        for choice in module["builds"]:
            if choice["path"] and choice["prefix"]:
                prefixes.setdefault(choice["path"], choice["prefix"])
    # A link cannot be the folder of another, which would land inside a build.
    folders = {folder for path in prefixes for folder in folders_of(path)}
    return {
        str(apps / (f"{path}/plain" if path in folders else path)): prefix
        for path, prefix in prefixes.items()
    }


class Ledger:
    def __init__(self, root: Path) -> None:
        self.path = root / "links.json"
        self.links: dict[str, list[str]] = {}
        self.folders: set[str] = set()
        if self.path.exists():
            noted = _FORMAT.read(self.path)
            self.links, self.folders = noted["links"], set(noted["folders"])

    def save(self) -> None:
        text = _FORMAT.text({"links": self.links, "folders": sorted(self.folders)}, indent=None)
        if not self.path.exists() or self.path.read_bytes() != text.encode():
            files.write_whole(self.path, text, files.READABLE)

    def made(self, link: str) -> bool:
        return os.path.islink(link) and os.readlink(link) in self.links.get(link, ())

    def _remove_all_but(self, wanted: dict[str, str]) -> None:
        for link in self.links.keys() - wanted.keys():
            if self.made(link):
                os.unlink(link)
            del self.links[link]
        needed = {str(folder) for link in wanted for folder in Path(link).parents}
        for folder in sorted(self.folders - needed, reverse=True):
            with suppress(OSError):
                os.rmdir(folder)
            self.folders.remove(folder)

    def _to_make(self, wanted: dict[str, str]) -> dict[str, str]:
        pending = {}
        for link, prefix in wanted.items():
            if self.made(link):
                pending.update({link: prefix} if os.readlink(link) != prefix else {})
            elif not os.path.lexists(link):
                pending[link] = prefix
            elif os.path.realpath(link) != os.path.realpath(prefix):
                warn(f"{link} was not made by stackops, so it stays and does not lead to {prefix}")
        return pending

    def update(self, tree: Tree, apps: Path) -> None:
        wanted = _wanted(tree, apps)
        self._remove_all_but(wanted)
        pending = self._to_make(wanted)
        for link, prefix in pending.items():
            self.links.setdefault(link, []).append(prefix)
        for parent in {os.path.dirname(link) for link in pending}:
            while not os.path.lexists(parent):
                self.folders.add(parent)
                parent = os.path.dirname(parent)
        self.save()
        for link, prefix in pending.items():
            try:
                files.make_public_directories(Path(link).parent)
                if self.made(link):
                    files.replace_link(Path(link), prefix)
                else:
                    os.symlink(prefix, link)
                self.links[link] = [prefix]
            except (FileExistsError, NotADirectoryError):
                warn(f"the link {link} was not made, because another file is in its way")
        self.save()
