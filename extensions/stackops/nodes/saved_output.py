"""Read nodes from saved output: a file, a directory of files or of directories, or stdin."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.compat.facts import Facts
from stackops.compat.node import Node
from stackops.nodes import collector, texts
from stackops.nodes.ticket import mail

_WHAT_WOULD_DO = (
    "Give a ticket with its error, or the output of `stackops collect`,"
    " or of nvidia-smi (plain, -L, -q, -q -x or"
    " --query-gpu), deviceQuery, nvcc -V, ldconfig -p, lspci, modinfo nvidia, dmesg or ompi_info"
)


def _stdin() -> bytes:
    data = sys.stdin.buffer.read(files.MAX_TEXT_BYTES + 1) if sys.stdin else b""
    if len(data) > files.MAX_TEXT_BYTES:
        raise StackopsError(f"stdin is over the limit of {files.MAX_TEXT_BYTES >> 20} MiB")
    return data


def _text(data: bytes) -> str:
    """Only ASCII matters to the parsers, so text in an unknown encoding is not refused."""
    text = mail.text_of(data) if mail.is_mail(data) else files.decode(data, "replace")
    # The strings of a program or an archive are no node's output.
    return "" if "\0\0" in text[:4096] else text


def _entries(folder: Path) -> tuple[list[Path], list[Path]]:
    """The subdirectories and the files of a directory that can hold a node's output."""
    try:
        with os.scandir(folder) as scan:
            entries = sorted((e for e in scan if not e.name.startswith(".")), key=lambda e: e.name)
    except OSError as error:
        raise StackopsError(f"cannot read {folder}: {error.strerror}") from None
    return (
        [folder / entry.name for entry in entries if entry.is_dir()],
        [folder / e.name for e in entries if e.is_file() and not e.name.endswith(".part")],
    )


def _texts(paths: Sequence[Path]) -> dict[str, str]:
    found = {str(path): _text(files.read_bytes(path)) for path in paths}
    # stackops' own reports quote the errors that it found.
    return {
        path: text
        for path, text in found.items()
        if not (text.startswith("{") and '"schema"' in text[:40])
        and '<footer class="aside">stackops ' not in text[-200:]
    }


def with_time_of_file(node: Node, path: Path) -> Node:
    """A report of the first release does not say when it was made."""
    known = node.collected or node.unreachable or not path.exists()
    return node if known else replace(node, collected=path.stat().st_mtime)


def _nodes_of_subfolder(folder: Path, facts: Facts) -> list[Node]:
    deeper, own_files = _entries(folder)
    nodes = texts.nodes_in(folder.name, _texts(own_files), facts, keep_name=True)
    nodes = [with_time_of_file(node, folder / collector.FILE_NAME) for node in nodes]
    return texts.with_unread(nodes, [f"{each}/" for each in deeper])


def _nodes_in_folder(folder: Path, facts: Facts) -> list[Node]:
    subfolders, own_files = _entries(folder)
    found = {each.name: _nodes_of_subfolder(each, facts) for each in subfolders}
    if not any(found.values()):
        nodes = texts.nodes_in(folder.resolve().name, _texts(own_files), facts, keep_name=False)
        return texts.with_unread(nodes, [f"{name}/" for name in found])
    silent = "its directory has no output that can be checked"
    nodes = [n for name, own in found.items() for n in own or [Node(name, unreachable=silent)]]
    unread = []
    for path, text in _texts(own_files).items():
        beside = texts.nodes_in(Path(path).stem, {path: text}, facts, keep_name=False)
        beside = beside or list(filter(None, [texts.file_as_node(path, text, facts)]))
        nodes += beside
        unread += [] if beside else [Path(path).name]
    return texts.with_unread(nodes, unread)


def _nodes_at(word: str, facts: Facts) -> list[Node]:
    path = Path(word)
    if word != "-" and os.path.isdir(word):
        nodes, label, is_empty = _nodes_in_folder(path, facts), word, False
    else:
        name, label = ("stdin", "stdin") if word == "-" else (path.stem, word)
        data = _stdin() if word == "-" else files.read_bytes(path)
        nodes = texts.nodes_in(name, {label: _text(data)}, facts, keep_name=False)
        is_empty = not data.strip()
    if not nodes:
        problem = "is empty" if is_empty else "contains nothing that describes a node or an error"
        raise StackopsError(f"{label} {problem}. {_WHAT_WOULD_DO}.")
    return nodes


def read_nodes(paths: Sequence[str], facts: Facts) -> list[Node]:
    """The nodes of all the paths. Those that would share a name are told apart."""
    found = [(word, node) for word in dict.fromkeys(paths) for node in _nodes_at(word, facts)]
    uses = Counter(node.name for _, node in found)
    seen: Counter[str] = Counter()
    nodes = []
    for word, node in found:
        if uses[node.name] > 1:
            name = f"{node.name} ({word})"
            seen[name] += 1
            name = name if seen[name] == 1 else f"{node.name} ({word}, {seen[name]})"
            node = replace(node, name=name, host=node.host or node.name)
        nodes.append(node)
    return nodes
