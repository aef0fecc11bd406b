"""Read nodes from saved output: a file, a directory of files or of directories, or stdin."""

from __future__ import annotations

import os
import sys
from collections import Counter
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.compat.facts import Facts
from stackops.compat.node import Node, Origin
from stackops.nodes import collector, hosts, parse, paste
from stackops.nodes.assemble import assemble
from stackops.nodes.evidence import Evidence
from stackops.nodes.formats import smi_csv

_WHAT_WOULD_DO = (
    "Give the output of `stackops collect`, or of nvidia-smi (plain, -L, -q, -q -x or"
    " --query-gpu), deviceQuery, nvcc -V, ldconfig -p, lspci, modinfo nvidia, dmesg or ompi_info"
)


def parse_node(name: str, text: str, facts: Facts, origin: Origin = "saved") -> Node:
    """The node of one text. One that says nothing of use counts as no answer."""
    evidence = Evidence()
    parse.read(text, evidence, facts)
    if not evidence.recognised:
        said = paste.unquoted(text[:2000]).partition("\n")[0]
        return Node(name, origin, unreachable=said[:200] or "it printed nothing")
    return assemble(name, evidence, facts, origin)


def _stdin() -> bytes:
    data = sys.stdin.buffer.read(files.MAX_TEXT_BYTES + 1) if sys.stdin else b""
    if len(data) > files.MAX_TEXT_BYTES:
        raise StackopsError(f"stdin is over the limit of {files.MAX_TEXT_BYTES >> 20} MiB")
    return data


def _text(data: bytes) -> str:
    """Only ASCII matters to the parsers, so text in an unknown encoding is not refused."""
    text = files.decode(data, "replace")
    # The strings of a program or an archive are no node's output.
    return "" if "\0\0" in text[:4096] else text


def _nodes_of_hosts(text: str, outputs: dict[str, str], facts: Facts) -> list[Node]:
    """The nodes of a parallel shell's output. Most say the same, which is parsed once."""
    known = {output: parse_node("", output, facts) for output in set(outputs.values())}
    complaints = hosts.complaints(text)
    if not complaints and all(node.unreachable for node in known.values()):
        return []
    nodes = {host: replace(known[output], name=host) for host, output in outputs.items()}
    for host, reason in complaints.items():
        nodes.setdefault(host, Node(host, unreachable=reason))
    return list(nodes.values())


def _rows_by_host(text: str) -> dict[str, list[smi_csv.Row]]:
    rows_of: dict[str, list[smi_csv.Row]] = {}
    for table in smi_csv.tables(paste.unquoted(paste.plain(text))):
        for row in table:
            if host := smi_csv.host_of(row):
                rows_of.setdefault(host, []).append(row)
    return rows_of


def _nodes_in_csv(text: str, facts: Facts) -> list[Node]:
    if "<nvidia_smi_log>" in text or not _rows_by_host(text[: hosts.SAMPLE]):
        return []
    rows_of = _rows_by_host(text)
    nodes = []
    for host, rows in rows_of.items() if len(rows_of) > 1 else ():
        evidence = Evidence()
        smi_csv.read_rows(rows, evidence)
        # A script that failed on a node leaves the error where the values would be.
        said = " ".join(value for key, value in rows[0].items() if key != "host")
        is_row = evidence.value("driver") or any(map(smi_csv.describes_gpu, rows))
        nodes.append(assemble(host, evidence, facts) if is_row else parse_node(host, said, facts))
    return nodes


def _read_file(text: str, evidence: Evidence, facts: Facts) -> list[Node]:
    """The nodes of a text that covers several. That of one node goes into `evidence`."""
    outputs = hosts.split(text)
    if len(outputs) == 1 and not hosts.complaints(text).keys() - outputs.keys():
        ((host, output),) = outputs.items()
        if not parse_node(host, output, facts).unreachable:
            evidence.offer("host", host)
            text = output
    elif (outputs or collector.HEADER_START not in text) and (
        nodes := _nodes_of_hosts(text, outputs, facts) or _nodes_in_csv(text, facts)
    ):
        return nodes
    parse.read(text, evidence, facts)
    return []


def _refuse_many_as_one(name: str, texts: Collection[str]) -> None:
    """Two copies of an output can be before and after; more are a file for each node."""
    for mark in ("| NVIDIA-SMI ", "NVSMI LOG", "<nvidia_smi_log>", "GPU 0: ", "driver_version,"):
        if (count := sum(mark in text for text in texts)) > 2:
            raise StackopsError(
                f"the directory {name} is read as one node, but {count} of its files have the same"
                f" kind of output. If each file is a node, use `--from {name}/*`."
            )


def _nodes_in_files(name: str, texts: dict[str, str], facts: Facts, keep_name: bool) -> list[Node]:
    """The nodes in some files, given by their paths. Files of no particular host are one node."""
    nodes: list[Node] = []
    evidence, of_one = Evidence(), []
    reporters = {path: collector.host_of(text) for path, text in texts.items()}
    one_file_each = len(set(filter(None, reporters.values()))) > 1
    for path, text in texts.items():
        try:
            if one_file_each and (reporters[path] or not text.strip()):
                nodes.append(parse_node(reporters[path] or Path(path).stem, text, facts))
            elif many := _read_file(text, evidence, facts):
                nodes += many
            elif not reporters[path]:
                of_one.append(text)
        except StackopsError as error:
            raise StackopsError(f"{path}: {error}") from None
    if len(of_one) > 2:
        _refuse_many_as_one(name, of_one)
    if evidence.recognised:
        host = None if keep_name else evidence.value("host")
        nodes.append(assemble(host or name, evidence, facts))
    return nodes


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
    texts = {str(path): _text(files.read_bytes(path)) for path in paths}
    # stackops' own JSON quotes the errors that it found.
    return {
        path: text
        for path, text in texts.items()
        if not (text.startswith("{") and '"schema"' in text[:40])
    }


def _nodes_in_folder(folder: Path, facts: Facts) -> Iterator[Node]:
    subfolders, own_files = _entries(folder)
    found = [
        (each.name, _nodes_in_files(each.name, _texts(_entries(each)[1]), facts, keep_name=True))
        for each in subfolders
    ]
    if any(nodes for _, nodes in found):
        for name, nodes in found:
            yield from nodes or [
                Node(name, unreachable="its directory has no output that can be checked")
            ]
    else:
        yield from _nodes_in_files(folder.resolve().name, _texts(own_files), facts, keep_name=False)


def _nodes_at(word: str, facts: Facts) -> list[Node]:
    path = Path(word)
    if word != "-" and os.path.isdir(word):
        nodes, label, is_empty = list(_nodes_in_folder(path, facts)), word, False
    else:
        name, label = ("stdin", "stdin") if word == "-" else (path.stem, word)
        data = _stdin() if word == "-" else files.read_bytes(path)
        nodes = _nodes_in_files(name, {label: _text(data)}, facts, keep_name=False)
        is_empty = not data.strip()
    if not nodes:
        problem = "is empty" if is_empty else "contains nothing that describes a node"
        raise StackopsError(f"{label} {problem}. {_WHAT_WOULD_DO}.")
    return nodes


def read_nodes(paths: Sequence[str], facts: Facts) -> list[Node]:
    """The nodes of all the paths. Those that would share a name are told apart."""
    found = [(word, node) for word in dict.fromkeys(paths) for node in _nodes_at(word, facts)]
    uses = Counter(node.name for _, node in found)
    return [
        replace(node, name=f"{node.name} ({word})") if uses[node.name] > 1 else node
        for word, node in found
    ]
