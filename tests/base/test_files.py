import json

import pytest

from stackops.base import files, stored
from stackops.base.errors import StackopsError

TEXT = "# Grüß Gott\nname: g0001\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "utf-32-be"]


@pytest.mark.parametrize("line_end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("encoding", [*ENCODINGS, "latin-1", "cp850"])
def test_yaml_is_read_however_it_was_saved(tmp_path, encoding, line_end):
    (tmp_path / "site.yaml").write_bytes(TEXT.replace("\n", line_end).encode(encoding))
    assert files.read_yaml(tmp_path / "site.yaml") == {"name": "g0001"}


def test_a_value_in_an_unknown_encoding_is_refused_rather_than_changed(tmp_path):
    (tmp_path / "site.yaml").write_bytes("a: b\nprefix: /apps/é\n".encode("latin-1"))
    with pytest.raises(StackopsError, match=r"line 2: .*not UTF-8"):
        files.read_yaml(tmp_path / "site.yaml")


def test_a_stream_that_fails_leaves_the_old_file(tmp_path):
    (path := tmp_path / "file").write_text("old")
    with pytest.raises(ValueError), files.replacing(path) as draft:
        draft.write(b"half")
        raise ValueError
    assert list(tmp_path.iterdir()) == [path] and path.read_text() == "old"


def test_the_new_content_is_never_more_readable_than_its_mode(tmp_path):
    with files.replacing(tmp_path / "file", 0o600):
        assert [each.stat().st_mode & 0o777 for each in tmp_path.iterdir()] == [0o600]


def renamed(document):
    return {"source": document["from"], "toolkit": None}


RECEIPT = stored.Format("samples-receipt", "a receipt", "source", "Make a new copy.")


def test_a_stored_file_comes_back(tmp_path):
    RECEIPT.write(tmp_path / "file", {"source": "/samples", "toolkit": None})
    assert RECEIPT.read(tmp_path / "file") == {"source": "/samples", "toolkit": None}


@pytest.mark.parametrize(
    ("document", "complaint"),
    [
        ([], "is not a receipt"),
        ({"schema": 1}, "is not a receipt"),
        ({"schema": 2, "source": "/samples"}, "has format 2"),
        ({"schema": True, "source": "/samples"}, "has format True"),
        ({"schema": 1, "source": 5}, "source: expected text"),
    ],
)
def test_a_wrong_stored_file_is_refused_with_advice(tmp_path, document, complaint):
    (tmp_path / "file").write_text(json.dumps(document))
    with pytest.raises(StackopsError, match=rf"(?s){complaint}.*Make a new copy"):
        RECEIPT.read(tmp_path / "file")


def test_an_older_version_is_migrated(tmp_path, monkeypatch):
    monkeypatch.setattr(stored.schemas, "check", lambda *_: None)  # no shipped schema is at 2
    second = stored.Format("samples-receipt", "a receipt", "toolkit", migrations=[renamed])
    (tmp_path / "file").write_text(json.dumps({"schema": 1, "from": "/old", "toolkit": None}))
    assert second.read(tmp_path / "file") == {"source": "/old", "toolkit": None}
    (tmp_path / "file").write_text(json.dumps({"schema": 1, "toolkit": None}))
    with pytest.raises(StackopsError, match="damaged"):
        second.read(tmp_path / "file")
