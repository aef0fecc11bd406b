"""Put questions to the site's real module program, in a shell with nothing loaded."""

from __future__ import annotations

import os
import pwd
import re
import shutil
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from stackops.base import processes
from stackops.base.errors import StackopsError
from stackops.modules.trial import ENVIRONMENT_MODULES, LMOD, module_programs
from stackops.survey.records import SURVEYOR
from stackops.survey.toolkits import HOME_VARIABLES

Variables = Mapping[str, str]
_PLAIN_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
#: What the caller's own modules and session have set, and what no modulefile should see.
_NOT_OF_THE_SITE = re.compile(
    r"LOADEDMODULES.*|_LMFILES_.*|_ModuleTable.*|__LMOD.*|__MODULES.*|MODULES_LM.*|.*_modshare"
    r"|LMOD_FAMILY.*|__STACKOPS.*|BASH_FUNC.*|BASH_ENV|ENV|LD_.*|PYTHONPATH|EBROOT.*|SLURM_JOB_USER"
    r"|SSH_.*|KRB5CCNAME|XDG_.*|TMPDIR|.*(?:TOKEN|SECRET|PASSW|CREDENTIAL|_KEY).*|"
    + "|".join(HOME_VARIABLES)
)
BOOKKEEPING = re.compile(
    r"LOADEDMODULES.*|_LMFILES_.*|_ModuleTable.*|__.*|MODULES_LM.*|.*_modshare|LMOD_.*|BASH_FUNC.*"
    r"|_|SHLVL|(?:OLD)?PWD|"
)
# The arguments are the program, the module, and the modules to load before it.
_LOAD = """
program=$1 name=$2; shift 2
exec 3>&1 1>&2
module() { eval "$("$program" bash "$@" 3>&-)"; }
for each; do module load "$each"; done
/usr/bin/env -0 >&3; printf '\\0' >&3
module load "$name"
/usr/bin/env -0 >&3
"""
_HOW = {"prereq": "prereq", "try": "try"}
_REQUIREMENT = re.compile(
    r"(?m)^[ \t]*(?:module[ \t]+(?P<verb>load|add|try-load|try-add|load-any|switch|swap)"
    r"|(?P<command>prereq(?:[-_]a(?:ny|ll))?|depends[-_]on(?:[-_]any)?|always[-_]load|try_load"
    r"|load(?:_any)?))(?P<rest>[ \t(].*)"
)


class Loaded(NamedTuple):
    before: dict[str, str]
    after: dict[str, str]
    #: What the program said.
    text: str
    timed_out: bool = False


def requirements_in(shown: str) -> Iterator[tuple[list[str], str]]:
    """From what `module show` prints: the names of which any one will do, and `how`."""
    for found in _REQUIREMENT.finditer(re.sub(r"(?ms)^help\(\[\[.*?\]\]", "", shown)):
        command, rest = found["verb"] or found["command"], found["rest"]
        if is_lua := rest.lstrip().startswith("("):
            ranges = r'(?:atleast|between|latest)\(("[^"]*")[^)]*\)'
            words = re.findall(r'"([^"]+)"', re.sub(ranges, r"\1", rest))
        else:
            words = [word.strip("{}\"'") for word in rest.split() if not word.startswith("-")]
            words = [word for word in words if word and "=" not in word and word[0] not in "+~"]
        words = words[-1:] if command in ("switch", "swap") else words
        how = "try" if "--optional" in rest else _HOW.get(re.split("[-_]", command)[0], "load")
        is_any = command.endswith("any") or (command == "prereq" and not is_lua)
        yield from ((each, how) for each in ([words] if is_any else [[w] for w in words]) if each)


def _others_can_write(paths: Iterable[str]) -> str | None:
    seen: set[Path] = set()
    for path in paths:
        for start in {Path(path), Path(path).resolve()}:
            for each in (each for each in (start, *start.parents) if each not in seen):
                seen.add(each)
                info = each.stat()
                # In a sticky directory above it, such as /tmp, nobody can replace what is root's.
                is_sticky = each != start and info.st_mode & 0o1000
                is_open = info.st_mode & 0o002 or (info.st_mode & 0o020 and info.st_gid)
                if info.st_uid or (is_open and not is_sticky):
                    return str(each)
    return None


class ModuleProgram:
    """Root evaluates modulefiles as `nobody`, if that user can read them."""

    def __init__(
        self, trees: Sequence[str], files: Sequence[str], home: Path, seconds: float
    ) -> None:
        programs, has_lua = module_programs(), any(each.endswith(".lua") for each in files)
        self.path = programs.get(LMOD, "") if has_lua else next(iter(programs.values()), "")
        if not self.path:
            raise StackopsError(
                "these modulefiles are in Lua, and LMOD_CMD does not name Lmod's program"
                if has_lua
                else "--modulepath needs a module program, and neither MODULES_CMD nor LMOD_CMD"
                " names one. Run it from a login shell"
            )
        self.title = LMOD if self.path == programs.get(LMOD) else ENVIRONMENT_MODULES
        self._home, self._seconds = home, seconds
        self._account: tuple[int, int] | None = None
        site = {k: v for k, v in os.environ.items() if not _NOT_OF_THE_SITE.fullmatch(k)}
        tools = (os.path.dirname(path) for path in map(shutil.which, ("tclsh", "lua")) if path)
        self.start = {
            **site,
            "PATH": ":".join(dict.fromkeys([*_PLAIN_PATH.split(":"), *tools])),
            **dict.fromkeys(("USER", "LOGNAME"), SURVEYOR),
            "HOME": str(home),
            "MODULEPATH": ":".join(trees),
            # No pager, colour or cache, and the survey's loads stay out of the site's log.
            **{"LMOD_PAGER": "cat", "LMOD_COLORIZE": "no", "LMOD_IGNORE_CACHE": "1"},
            **{"LMOD_REDIRECT": "no", "MODULES_REDIRECT_OUTPUT": "0", "LMOD_TERM_WIDTH": "10000"},
            **{"MODULES_PAGER": "cat", "MODULES_COLOR": "0", "MODULES_LOGGER": "/bin/true"},
        }
        if any("+" in each for each in files):
            # From release 5 on, Environment Modules would take openmpi+cuda for a variant.
            self.start.setdefault("MODULES_ADVANCED_VERSION_SPEC", "0")
        if os.geteuid() == 0:
            self._give_up_root(trees)

    def _give_up_root(self, trees: Sequence[str]) -> None:
        nobody = next((each for each in pwd.getpwall() if each.pw_name == "nobody"), None)
        self._account = (nobody.pw_uid, nobody.pw_gid) if nobody else (65534, 65534)
        trial = 'for each; do cd "$each" && ls || exit; done; "$0" bash --version'
        try:
            os.chown(self._home, *self._account)
            self._account = self._account if not self._run(trial, trees).returncode else None
        except OSError:  # a container in which root is the only user
            self._account = None

    def permit(self, paths: Iterable[str]) -> None:
        """Raises if these files would be evaluated as root, although others can change them."""
        if os.geteuid() == 0 and not self._account and (path := _others_can_write(paths)):
            raise StackopsError(
                f"modulefiles are code, and users other than root can change {path}. The user"
                " `nobody` cannot read the tree, so survey it as an ordinary user, into a file"
                " of its own"
            )

    def _run(
        self, script: str, words: Sequence[str], variables: Variables | None = None
    ) -> processes.Finished:
        command = ["bash", "--norc", "-c", script, self.path, *words]
        return processes.run(
            command,
            self._seconds,
            env=variables or self.start,
            cwd=self._home,
            account=self._account,
            most_bytes=4 << 20,
        )

    def load(self, variables: Variables, name: str, first: Sequence[str] = ()) -> Loaded:
        done = self._run(_LOAD, [self.path, name, *first], variables)
        before, after = map(processes.variables_in, done.stdout.partition("\0\0")[::2])
        text = f"it did not end within {self._seconds:g} s" if done.timed_out else done.stderr
        return Loaded(before, after, text, done.timed_out)

    def show(self, variables: Variables, word: str) -> tuple[str, str]:
        """The file that this name gives, or "", and what the program prints of it."""
        text = self._run('"$0" bash show "$1" >/dev/null', [word], variables).stderr
        found = re.search(r"(?m)^-{8,}\n\s*(/.*?)(?::| <[^>\n]*>:?)\s*$", text)
        return (found[1] if found else ""), text
