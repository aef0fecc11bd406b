"""checksums.yaml: the site's own checksums of files that have no public one."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path

from stackops.base import files, locks, paths, schemas
from stackops.base.errors import StackopsError
from stackops.sources.record import Source

_HEADING = "# The site's checksums of files that have no public one; see `stackops mirror add`.\n"

#: Recipe, version and file name.
Key = tuple[str, str, str]


def _key(row: Mapping[str, object]) -> Key:
    return str(row["name"]), str(row["version"]), str(row["file"])


def key_of(source: Source) -> Key:
    return source.package, source.version, source.file


def location() -> Path:
    return paths.site_files() / "checksums.yaml"


def read() -> dict[Key, str]:
    path = location()
    if not path.exists():
        return {}
    document = files.read_yaml(path)
    schemas.check(document, "checksums", path)
    recorded: dict[Key, str] = {}
    for row in document["checksums"]:
        if recorded.setdefault(_key(row), row["sha256"]) != row["sha256"]:
            raise StackopsError(f"{path} gives {row['file']} two different checksums; keep one")
    return recorded


def locked() -> AbstractContextManager[None]:
    """Hold this from reading the file to recording, or two runs at once would lose a row."""
    files.make_public_directories(location().parent)
    return locks.locked(location().with_name(".checksums.lock"), location(), wait=True)


def record(sources: list[Source]) -> None:
    """Add or replace the rows of these sources, and keep the file's other rows and comments."""
    import io

    from ruamel.yaml import YAML
    from ruamel.yaml.scalarstring import DoubleQuotedScalarString as Quoted

    yaml = YAML()
    yaml.preserve_quotes = True
    yaml.indent(sequence=4, offset=2)
    path = location()
    text = files.read_text(path) if path.exists() else f"{_HEADING}schema: 1\nchecksums: []\n"
    document = yaml.load(text)
    rows = document["checksums"]
    rows.fa.set_block_style()
    # This reader keeps an unquoted 9.10 as text.
    keys = [_key(row) for row in files.read_yaml(path)["checksums"]] if rows else []
    for source in sources:
        if key_of(source) not in keys:
            keys.append(key_of(source))
            rows.append(dict(zip(("name", "version", "file"), map(Quoted, key_of(source)))))
        for key, row in zip(keys, rows):
            if key == key_of(source):
                row["sha256"] = Quoted(str(source.sha256))
    output = io.StringIO()
    yaml.dump(document, output)
    # Every user's Spack reads this file.
    files.write_whole(path, output.getvalue(), None if path.exists() else files.READABLE)
