"""Load every module of the named trees, and of the hierarchy below them."""

from __future__ import annotations

import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

from stackops.survey.items import Items, digest, stamp_of, user_name
from stackops.survey.module_program import BOOKKEEPING, Loaded, ModuleProgram, requirements_in
from stackops.survey.records import LACKS, Choice, Module, Requirement

_AFTER_THE_REASON = (
    r"while executing|invoked from|While processing|In '/|Please c|HINT|Loading |ERROR"
)
_MOST_WORKERS, _HEAD_BYTES = 8, 1 << 18
#: A module with this may be another module, depending on the toolkit that is loaded.
_ASKS_FOR_CUDA = r"(?i)(?:is-?loaded|info loaded|\benv\(|getenv)\W*(?:\w+_)?cuda|__STACKOPS_M_"


class Tree(NamedTuple):
    folder: str
    #: The modules that were loaded to reach it, and the variables afterwards.
    after: tuple[str, ...]
    variables: dict[str, str]


def _text(file: str) -> str:
    with open(file, "rb") as opened:
        return opened.read(_HEAD_BYTES).decode(errors="replace")


def files_below(folder: str, on_error: Callable[[OSError], None]) -> Iterator[str]:
    """With the directories themselves. A link to a directory is another name for its modules."""
    for above, folders, names in os.walk(folder, onerror=on_error, followlinks=True):
        real = f"{os.path.realpath(above)}/"
        folders[:] = sorted(
            name
            for name in folders
            if name not in (".git", ".svn", ".hg", "CVS")
            and not real.startswith(f"{os.path.realpath(f'{above}/{name}')}/")
        )
        yield above
        yield from filter(os.path.isfile, (f"{above}/{name}" for name in sorted(names)))


def _is_modulefile(file: str) -> bool:
    name = os.path.basename(file)
    not_one = (
        ".version",
        ".modulerc",
        ".modulerc.lua",
        ".modulecache",
        "default",
        "SitePackage.lua",
    )
    if name in not_one or name.endswith(("~", ",v", "#", ".swp")) or os.path.isdir(file):
        return False
    return name.endswith(".lua") or _text(file).startswith("#%Module")


def _changes(loaded: Loaded) -> dict[str, str]:
    found = {}
    for name, value in loaded.after.items():
        old = loaded.before.get(name)
        if value != old and not BOOKKEEPING.fullmatch(name):
            had = set((old or "").split(":")) if name.endswith("PATH") else set()
            found[name] = ":".join(part for part in value.split(":") if part not in had)
    return found


def _own(changes: dict[str, str], shown: str) -> dict[str, str]:
    """Without what the modules that it loads have set."""
    shown = re.sub("/+", "/", shown)
    kept = (
        (name, ":".join(p for p in value.split(":") if re.sub("/+", "/", p).rstrip("/") in shown))
        for name, value in changes.items()
    )
    return {name: value for name, value in kept if value and re.search(rf"\b{name}\b", shown)}


def _opened(loaded: Loaded, sets: dict[str, str]) -> tuple[str, ...]:
    """A directory that was on MODULEPATH already shows by moving to its front."""
    was, now = (each.get("MODULEPATH", "").split(":") for each in (loaded.before, loaded.after))
    moved = now[:1] if now[0] != was[0] and now[0] in was else []
    return tuple(os.path.normpath(e) for e in [*sets.get("MODULEPATH", "").split(":"), *moved] if e)


def _parts(module: Module) -> set[tuple[str, str]]:
    return {(name, part) for name, value in module.sets.items() for part in value.split(":")}


def _loaded_in(variables: dict[str, str]) -> dict[str, str]:
    """The name of each module, by its file."""
    files, names = (variables.get(each, "").split(":") for each in ("_LMFILES_", "LOADEDMODULES"))
    return {os.path.normpath(file): name for file, name in zip(files, names) if file}


def _reason(text: str, module: Module) -> str:
    """Without the module's own name, so that all that fail alike have the same words."""
    text = " ".join(text.split())
    start = re.search(r"(?:Module )?ERROR:|following error:", text)
    text = text[start.end() :] if start else text
    text = re.split(_AFTER_THE_REASON, text)[0]
    for own in (module.file, module.name):
        text = text.replace(own, "MODULE")
    return text.strip()[:300] or "it is refused without a message"


class Evaluator:
    def __init__(self, program: ModuleProgram, items: Items) -> None:
        self._program, self._items, self._database = program, items, items.database
        self._shown: dict[tuple[str, str], tuple[str, str]] = {}
        self._stamp, self._count = "", 0
        self.trees: dict[str, Tree] = {}
        #: The directories that modules add to MODULEPATH, and that were not evaluated.
        self.left_out: set[str] = set()

    def shown(self, variables: dict[str, str], word: str) -> tuple[str, str]:
        key = variables["MODULEPATH"], word
        if key not in self._shown:
            file, text = self._program.show(variables, word)
            self._shown[key] = file and os.path.normpath(file), text
        return self._shown[key]

    def _prerequisites(self, variables: dict[str, str], name: str) -> list[str]:
        """In the order in which to load them. A version that one asks for serves the others."""
        words, seen = list[str](), {name}

        def visit(word: str) -> None:
            for choices, how in requirements_in(self.shown(variables, word)[1]):
                chosen = next((e for e in choices if self.shown(variables, e)[0]), choices[0])
                if chosen not in seen:
                    seen.add(chosen)
                    visit(chosen)
                    words.extend([chosen] * (how == "prereq"))

        visit(name)
        closest = (next((o for o in words if o.startswith(f"{w}/")), w) for w in words)
        there = _loaded_in(variables).values()
        return [
            word
            for word in dict.fromkeys(closest)
            if not any(f"{each}/".startswith(f"{word}/") for each in there)
        ]

    def _requires(
        self, variables: dict[str, str], shown: str, loaded: dict[str, str]
    ) -> Iterator[Requirement]:
        def choice(word: str) -> Choice:
            alike = (f for f, name in loaded.items() if f"{name}/".startswith(f"{word}/"))
            return Choice(word, next(alike, "") or self.shown(variables, word)[0])

        for words, how in requirements_in(shown):
            yield Requirement(tuple(map(choice, words)), how)

    def _failed(self, module: Module, variables: dict[str, str], loaded: Loaded) -> Module:
        """What it would have loaded is read from its text too, since `show` may stop early."""
        shown = "" if loaded.timed_out else self.shown(variables, module.name)[1]
        certain = tuple(self._requires(variables, shown, {}))
        absent = [r.choices[0].word for r in certain if r.how != "try" and not r.choices[0].file]
        # The one that is absent may be a dependency's.
        named = re.search(
            r"""(?:are unknown:|locate a modulefile for)\s+["']([^"']+)""", loaded.text
        )
        missing = next((e for e in absent if e in loaded.text), named and named[1])
        written = self._requires(variables, _text(module.file), {})
        return module._replace(
            problem=LACKS + missing if missing else _reason(loaded.text, module),
            is_sound=bool(certain) and not absent and not re.search("ERROR|has detected", shown),
            requires=tuple(dict.fromkeys([*certain, *written])),
        )

    def _evaluate(self, module: Module, toolkit: Module | None) -> dict[str, Any]:
        """The module as text, and the variables that the trees which it opens start from."""
        tree = self.trees[module.tree]
        variables, first = tree.variables, [toolkit.name] if toolkit else []
        loaded = self._program.load(variables, module.name, first)
        is_refused = module.file not in _loaded_in(loaded.after) and not loaded.timed_out
        if is_refused and (needed := self._prerequisites(variables, module.name)):
            loaded = self._program.load(variables, module.name, [*needed, *first])
        names = _loaded_in(loaded.after)
        if names.pop(module.file, None) is None:
            return {"module": self._failed(module, variables, loaded).as_text()}
        sets, requires = _changes(loaded), list[Requirement]()
        if names.keys() - _loaded_in(variables).keys() or "try" in _text(module.file):
            shown = self.shown(variables, module.name)[1]
            requires += self._requires(loaded.after, shown, names)
            sets = _own(sets, shown) if names.keys() - _loaded_in(loaded.before).keys() else sets
        if toolkit:
            requires.append(Requirement((Choice(toolkit.name, toolkit.file),), "prereq"))
        path = loaded.after.get("LD_LIBRARY_PATH", "").split(":")
        module = module._replace(
            with_toolkit=toolkit.file if toolkit else "",
            requires=tuple(dict.fromkeys(requires)),
            loaded=tuple(names),
            sets=sets,
            library_path=tuple(each for each in path if each.startswith("/")),
            opens=_opened(loaded, sets),
        )
        start = self._program.start
        news = {k: v for k, v in loaded.after.items() if module.opens and start.get(k) != v}
        return {"module": module.as_text(), "variables": news}

    def _answers(self, jobs: Sequence[tuple[Module, Module | None]]) -> Iterator[dict[str, Any]]:
        """A load that worked is remembered for as long as no modulefile changes."""
        database = self._database
        questions = [f"{self._stamp} {m.file!a} {t and t.file!a}" for m, t in jobs]
        query = "SELECT answer FROM answers WHERE question = ?"
        known = [database.execute(query, (each,)).fetchone() for each in questions]
        pool = ThreadPoolExecutor(min(_MOST_WORKERS, len(os.sched_getaffinity(0)) + 1))
        try:
            fresh = pool.map(
                lambda j: self._evaluate(*j), (j for j, k in zip(jobs, known) if not k)
            )
            for question, row, (module, _) in zip(questions, known, jobs):
                answer = json.loads(row[0]) if row else next(fresh)
                if "variables" in answer and not row:
                    row = (question, json.dumps(answer))
                    database.execute("REPLACE INTO answers VALUES (?, ?)", row)
                self._count += 1
                database.checkpoint(f"{self._count:,} modules loaded, now {module.name}")
                yield answer
        finally:
            pool.shutdown(cancel_futures=True)

    def _modules_of(self, trees: Sequence[Tree]) -> list[Module]:
        def note(error: OSError) -> None:
            self._items.unread(error.filename, error)

        found, stamps = [], [self._stamp, self._program.path]
        for tree in trees:
            files = list(files_below(tree.folder, note))
            self._program.permit(files)
            for file in files:
                try:
                    info = os.stat(file)
                    stamps.append(f"{file} {stamp_of(info)}")
                    # Lmod takes the Lua file where both exist.
                    if _is_modulefile(file) and not os.path.exists(f"{file}.lua"):
                        name = file[len(tree.folder) + 1 :].removesuffix(".lua")
                        owner, real = user_name(info.st_uid), os.path.realpath(file)
                        found.append(Module(name, file, tree.folder, owner, real, tree.after))
                except OSError as error:
                    note(error)
        self._stamp = str(digest(" ".join(stamps)))
        return [module for module in found if not module.name.startswith("-")]

    def evaluate(
        self, named: Sequence[str], finish: Callable[[Module], Module]
    ) -> Iterator[Module]:
        """`finish` adds what the files on disk say of a module that loads."""
        start, stamps = self._program.start, []
        # A hierarchy lies beside its Core. Any other directory may be a user's own.
        beside = tuple(os.path.dirname(each).rstrip("/") + "/" for each in named)
        # Its own tree comes first, or a module of the same name could hide it.
        level = [
            Tree(each, (), {**start, "MODULEPATH": ":".join(dict.fromkeys([each, *named]))})
            for each in named
        ]
        toolkits: list[Module] = []
        while level:
            self.trees.update((tree.folder, tree) for tree in level)
            opened: dict[str, Tree] = {}

            def taken(answer: dict[str, Any], opened: dict[str, Tree] = opened) -> Module:
                module = Module.from_text(answer["module"])
                for folder in filter(os.path.isdir, set(module.opens) - self.trees.keys()):
                    if not folder.startswith(beside):
                        self.left_out.add(folder)
                        continue
                    variables = {**start, **answer["variables"]}
                    opened.setdefault(folder, Tree(folder, (*module.after, module.name), variables))
                return module if module.problem else finish(module)

            listed = self._modules_of(level)
            modules = list(map(taken, self._answers([(each, None) for each in listed])))
            toolkits += (each for each in modules if each.toolkit)
            yield from self._with_toolkits(listed, modules, toolkits, taken)
            stamps.append(self._stamp)
            level = [opened[folder] for folder in sorted(opened)]
        marks = " AND ".join(["question NOT LIKE ?"] * len(stamps))
        self._database.execute(f"DELETE FROM answers WHERE {marks}", [f"{e} %" for e in stamps])

    def _with_toolkits(
        self,
        listed: Sequence[Module],
        modules: Sequence[Module],
        toolkits: Sequence[Module],
        taken: Callable[[dict[str, Any]], Module],
    ) -> Iterator[Module]:
        """A module that looks at the loaded toolkit counts once for each that changes it."""
        files = {each.file for each in toolkits}
        jobs = [
            (bare, toolkit)
            for bare, module in zip(listed, modules)
            if not module.toolkit
            and not module.problem.startswith(LACKS)
            and files.isdisjoint(module.loaded)
            and files.isdisjoint(c.file for r in module.requires for c in r.choices)
            and (
                re.search(_ASKS_FOR_CUDA, _text(module.file))
                or re.search(r"(?i)\bcuda\b", module.problem)
            )
            for toolkit in toolkits
            if toolkit.after == module.after[: len(toolkit.after)]
        ]
        plain = {each.file: _parts(each) for each in modules if not each.problem}
        variants = [
            each
            for each in map(taken, self._answers(jobs))
            if not each.problem and (each.file not in plain or _parts(each) - plain[each.file])
        ]
        served = {each.file for each in variants}
        yield from (each for each in modules if not (each.problem and each.file in served))
        yield from variants
