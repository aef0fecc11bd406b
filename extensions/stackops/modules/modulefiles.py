"""The Tcl files of a tree: one for each name, and the .modulerc files that give short names."""

from __future__ import annotations

import re
from collections import defaultdict
from functools import lru_cache
from pathlib import Path

from stackops.modules import tcl
from stackops.modules.tree import Choice, Module, Tree, companions, folders_of, name_key

_HEADER = "#%Module1.0\n# Written by `stackops modules publish`. The next publish replaces it.\n"
_UNDER_LMOD = '[info exists ModuleTool] ? $ModuleTool eq "Lmod" : [info commands showResults] ne ""'
_CAN_HIDE = "[llength [info commands module-hide]]"
_NUMBERS = re.compile(r"[0-9]+(\.[0-9]+)*")


@lru_cache(maxsize=1)
def _runtime() -> str:
    return Path(__file__).with_name("runtime.tcl").read_text(encoding="ascii")


def _build(choice: Choice) -> str:
    changes = "".join(f"\n{'':16}{' '.join(map(tcl.word, each))}" for each in choice["changes"])
    return f"""
        {{
            prefix {tcl.word(choice["prefix"] or "")}
            cuda {tcl.words(choice["cuda"])}
            loads {tcl.words(word for pair in choice["loads"].items() for word in pair)}
            changes {{{changes}
            }}
        }}"""


def _file(fields: dict[str, str]) -> str:
    lines = "".join(f"    {key} {value}\n" for key, value in fields.items())
    return f"{_HEADER}set this {{\n{lines}}}\n\n{_runtime()}"


def _help(name: str, module: Module, summary: str, notice: str) -> list[str]:
    lines = [summary, *([notice] if notice else []), ""]
    if any(choice["loads"] for choice in module["builds"]):
        lines.append(f"{name} loads the modules that it was built with:")
    elif module["toolkit"]:
        lines.append(f"Load CUDA first. {name} then uses its build for that CUDA:")
    for choice in module["builds"]:
        beside = " ".join(companions(choice) if choice["loads"] else choice["cuda"])
        condition = beside or ("without CUDA" if module["toolkit"] else "installed in")
        lines.append(f"  {condition}: {tcl.prose(choice['prefix'] or '')}")
    if module["driver"]:
        lines.append(f"It needs NVIDIA driver {module['driver']} or newer.")
    return lines


def _successor(tree: Tree, name: str) -> str:
    return f" Use {tree['deprecated'][name]} instead." if tree["deprecated"].get(name) else ""


def _modulefile(tree: Tree, name: str, instead: dict[str, str]) -> str:
    module = tree["modules"][name]
    title = f"{module['title'] or module['package']} {name.rpartition('/')[2]}"
    summary = tcl.prose(f"{title}: {module['description']}" if module["description"] else title)
    notice = f"{name} is deprecated.{_successor(tree, name)}" if name in tree["deprecated"] else ""
    served = {cuda for choice in module["builds"] for cuda in choice["cuda"]}
    return _file(
        {
            "name": name,
            "package": module["package"],
            "role": tcl.word(module["role"]),
            "whatis": tcl.word(summary),
            "help": tcl.words(_help(name, module, summary, notice)),
            "notice": tcl.word(notice),
            "toolkit": tcl.word(module["toolkit"]),
            "conflicts": tcl.words(module["conflicts"]),
            "driver": tcl.words(
                [module["driver"], tree["driver_file"]] if module["driver"] else []
            ),
            "instead": tcl.words(
                w for pair in instead.items() if pair[0] not in served for w in pair
            ),
            "builds": "{" + "".join(map(_build, module["builds"])) + "\n    }",
        }
    )


def _withdrawn_modulefile(tree: Tree, name: str) -> str:
    """Unloads a name that is gone, and refuses to load it."""
    package = tree["withdrawn"][name]
    advice = _successor(tree, name) or (
        f" For others, run: module avail {package}" * (package in tree["defaults"])
    )
    notice = tcl.word(f"{name} has been withdrawn.{advice}")
    empty = dict.fromkeys(("role", "toolkit", "conflicts", "driver", "instead", "builds"), "{}")
    texts = {"whatis": notice, "help": f"{{{notice}}}", "notice": notice}
    return _file({"name": name, "package": package, **texts, **empty})


def _unknown_version(package: str, names: list[str]) -> str:
    available = " ".join(names) or "none"
    message = f"This version of {package} is unknown. The available versions are: {available}"
    return (
        f"{_HEADER}# Lmod answers an unknown version with the default, so this is its default.\n"
        f"if {{[module-info mode load]}} {{\n    reportError {tcl.word(message)}\n    break\n}}\n"
    )


def _needs_default(folder: str, members: list[str], default: str) -> bool:
    """Each .modulerc slows every load in Lmod, so what both programs pick anyway is left out."""
    obvious = all(_NUMBERS.fullmatch(name[len(folder) + 1 :]) for name in members)
    return len(members) > 1 and not (obvious and default == max(members, key=name_key))


class _RcFiles:
    def __init__(self) -> None:
        self.lines: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))

    def add(self, folder: str, *, both: str = "", lmod: str = "", em: str = "") -> None:
        for program, line in (("both", both), ("lmod", lmod), ("em", em)):
            self.lines[folder][program] += [line] if line else []

    def files(self) -> dict[str, str]:
        texts = {}
        for folder, lines in self.lines.items():
            text = _HEADER + "".join(f"{line}\n" for line in lines["both"])
            if lines["lmod"] or lines["em"]:
                lmod, em = ("".join(f"    {x}\n" for x in lines[key]) for key in ("lmod", "em"))
                text += f"if {{{_UNDER_LMOD}}} {{\n    # Lmod\n{lmod}}} else {{\n{em}}}\n"
            texts[f"{folder}/.modulerc".lstrip("/")] = text
        return texts


def _short_name_files(tree: Tree) -> dict[str, str]:
    rc, guards = _RcFiles(), {}
    packages = {**tree["withdrawn"], **{n: m["package"] for n, m in tree["modules"].items()}}
    members = defaultdict(list)
    for name in packages:
        for folder in folders_of(name):
            members[folder].append(name)
    with_series = {
        package for name, package in packages.items() if name.rpartition("/")[0] != package
    }
    for package in sorted(with_series):
        guard = f"{package}/.unknown/.version-unknown"
        offered = [name for name in members[package] if name in tree["modules"]]
        guards[guard] = _unknown_version(package, offered)
        rc.add(package, lmod=f"module-version {package}/.unknown default")
        rc.add(f"{package}/.unknown", lmod=f"module-version {guard} default")
    for folder, name in tree["defaults"].items():
        if folder in with_series:
            step = "/".join(name.split("/")[: folder.count("/") + 2])
            rc.add(
                folder, lmod=f"module-alias {folder} {name}", em=f"module-version {step} default"
            )
        elif _needs_default(folder, members[folder], name):
            rc.add(folder, both=f"module-version {name} default")
    for alias, name in tree["aliases"].items():
        home = next((each for each in folders_of(alias) if each in with_series), "")
        rc.add(home, both=f"module-alias {alias} {name}")
    for name, package in tree["withdrawn"].items():
        if name not in tree["aliases"]:
            home = package if package in with_series else ""
            rc.add(
                home, lmod=f"hide-version {name}", em=f"if {{{_CAN_HIDE}}} {{module-hide {name}}}"
            )
    return {**rc.files(), **guards}


def render(tree: Tree) -> dict[str, str]:
    """The text of every file, by its path in the tree. Those that hide others come first."""
    newest_for: dict[str, dict[str, str]] = defaultdict(dict)
    for name, module in tree["modules"].items():
        if name not in tree["deprecated"]:
            served = (cuda for choice in module["builds"] for cuda in choice["cuda"])
            newest_for[module["package"]].update(dict.fromkeys(served, name))
    return {
        **_short_name_files(tree),
        **{name: _withdrawn_modulefile(tree, name) for name in tree["withdrawn"]},
        **{
            name: _modulefile(tree, name, newest_for[module["package"]])
            for name, module in tree["modules"].items()
        },
    }
