"""Make the Software of an application's prefix, or of one binary."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial, reduce
from operator import or_

from stackops.binaries.scan import read_binary
from stackops.binaries.span import Span
from stackops.compat import frameworks, versions
from stackops.compat.contents import Binary
from stackops.compat.facts import Facts
from stackops.compat.software import Kind, Library, Program, Software
from stackops.software import libraries
from stackops.software.copies import Copies
from stackops.software.process import Listener, Process, System
from stackops.software.trees import Tree

NEVER_RUN = r"/(?:tests?|testing|test_?data|examples?|samples|stubs|extras|nsight[^/]*)/|\.[ao]$"
_ONE_TARGET_EACH = (".cubin", ".ptx", ".fatbin")


@dataclass(frozen=True)
class Setting:
    """What the user's shell or image gives a program."""

    facts: Facts
    #: None if nobody has said what it is. It is then taken to be empty.
    library_path: tuple[str, ...] | None = None
    preloads: tuple[str, ...] = ()
    modules: tuple[str, ...] = ()
    listener: Listener | None = None
    copies: Copies = field(default_factory=Copies)

    def system(self, tree: Tree, folders: Sequence[str] = ()) -> System:
        assumed = partial(libraries.assumed_header, tree, folders, self.facts)
        return System(tree, self.library_path or (), self.preloads, assumed, self.listener)


def binaries_at(tree: Tree, paths: Iterable[str], named: bool = False) -> dict[str, Binary]:
    found = {}
    for path, span in tree.contents(paths):
        label = tree.label(path)
        binary = (
            read_binary(label, span, named)
            if isinstance(span, Span)
            else Binary.failed(label, span, named)
        )
        found.update({path: binary} if binary else {})
    return found


def is_cudas(name: str, facts: Facts) -> bool:
    return bool(frameworks.library_row(name, facts)) or frameworks.is_by_nvidia(name)


def uses_cuda(binary: Binary) -> bool:
    making = binary.making
    return bool(
        binary.code or making.has_runtime or any(map(frameworks.is_by_nvidia, making.needed))
    )


def cuda_of(binary: Binary, process: Process | None, facts: Facts) -> str | None:
    """The series of the runtime that it really uses."""
    making = binary.making
    for name in making.needed:
        taken = process.loaded.get(name) if process and name.startswith("libcudart") else None
        if (
            taken
            and process
            and (version := libraries.version_of(process.system.tree, taken.path, facts))
        ):
            return versions.series(version)
    # A wheel's own copy has a hash in its name.
    majors = (
        frameworks.cuda_of_library(re.sub(r"[-.][0-9a-f]{8}", "", n), facts) for n in making.needed
    )
    isas = [target.isa for target in binary.code.targets if target.isa]
    by_ptx = (each.series for each in facts.toolkits if each.ptx in isas)
    major = next(filter(None, majors), None)
    return (
        making.cuda
        or (next(by_ptx, None) if making.has_runtime or major else None)
        or (major and versions.series(major))
    )


def runtimes_in(binaries: Iterable[Binary], facts: Facts) -> tuple[tuple[str, str], ...]:
    """The runtime knows its series, and another library only its major version."""
    found: dict[int, tuple[str, str]] = {}
    of_nvidia = (each for each in binaries if frameworks.is_by_nvidia(each.path))
    for each in sorted(of_nvidia, key=lambda each: not each.making.cuda):
        name = re.split("[/!]", each.path)[-1]
        whole = re.match(r"libcudart\.so\.([0-9]+\.[0-9])\.", name)
        if (
            cuda := (whole and whole[1])
            or each.making.cuda
            or frameworks.cuda_of_library(name, facts)
        ):
            found.setdefault(versions.major(cuda), (versions.series(cuda), each.path))
    return tuple(found.values())


def that_matter(binaries: Mapping[str, Binary], top: str) -> dict[str, Binary]:
    """Without NVIDIA's libraries, and without test data and archives if anything else is left."""
    own = {p: b for p, b in binaries.items() if uses_cuda(b) and not frameworks.is_by_nvidia(p)}
    run = {
        p: b
        for p, b in own.items()
        if not re.search(NEVER_RUN, "/" + p.removeprefix(top).lstrip("/"))
    }
    has_nvidias = any(frameworks.is_by_nvidia(path) for path in binaries)
    chosen = run if run or has_nvidias else own
    loose: dict[str, list[str]] = {}
    for path in (path for path in chosen if path.endswith(_ONE_TARGET_EACH)):
        loose.setdefault(re.sub(r"[0-9]+[af]?|\.\w+$", "", path), []).append(path)
    for first, *others in (paths for paths in loose.values() if paths[1:]):
        code = reduce(or_, (chosen.pop(path).code for path in others), chosen[first].code)
        chosen[first] = chosen[first]._replace(code=type(code)(code.targets))
    return chosen


def unread_in(tree: Tree) -> Iterator[Binary]:
    while tree.unread:
        path, error = tree.unread.popitem()
        yield Binary.failed(tree.label(path), error)


def of_binaries(
    system: System, top: str, kind: Kind, binaries: Mapping[str, Binary], setting: Setting
) -> Software:
    """A prefix, or a single binary. Only a program is held to finding its libraries."""
    facts, tree = setting.facts, system.tree
    own_folders = list(
        dict.fromkeys(posixpath.dirname(p) for p in binaries if frameworks.is_by_nvidia(p))
    )
    matter = that_matter(binaries, top)
    programs, found, unresolved = [], list[Library](), list[tuple[str, str]]()
    for path, binary in binaries.items():
        links_own = any(
            posixpath.basename(p).startswith(n) for n in binary.making.needed for p in matter
        )
        is_started = binary.making.is_program and "/bin/" in path and links_own
        if path not in matter and not is_started:
            continue
        process = Process(system, path) if binary.making.needed else None
        missing = list(process.missing) if process and binary.making.is_program else []
        found += libraries.libraries_of(process, binary.path, own_folders, facts) if process else ()
        found += (Library(name, binary.path) for name in missing if is_cudas(name, facts))
        unresolved += ((name, binary.path) for name in missing if not is_cudas(name, facts))
        programs.append(Program(matter.get(path, binary), cuda_of(binary, process, facts)))
    cpus = (
        each.making.cpu
        for each in (*matter.values(), *binaries.values())
        if uses_cuda(each) or frameworks.is_by_nvidia(each.path)
    )
    return Software(
        path=tree.label(top),
        kind=kind,
        programs=tuple(programs),
        libraries=tuple(found),
        unresolved=tuple(unresolved),
        runtimes=runtimes_in(binaries.values(), facts),
        machine=next(filter(None, cpus), None),
        modules=setting.modules,
        library_path=setting.library_path,
        libcuda=libraries.libcuda_of(system),
        files=(*binaries.values(), *unread_in(tree)),
    )
