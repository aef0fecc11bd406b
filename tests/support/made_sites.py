"""A made-up site. Its toolkits are stand-ins; its ELF files and its module programs are real."""

import json

from stackops import cli
from support import module_programs
from support.made_binaries import container, gcc, library, sass
from support.made_environments import shared, write


def sonames(release):
    major = int(release.split(".")[0])
    return f"libcudart.so.{release if major < 11 else '11.0' if major == 11 else major}"


class Site:
    def __init__(self, home, capsys, monkeypatch):
        self.home, self.capsys, self._monkeypatch = home, capsys, monkeypatch
        self.modules, self.apps, self.file = home / "modules", home / "apps", home / "site.db"
        self.users = home / "home"
        for folder in (self.modules, self.apps, self.users):
            folder.mkdir()

    def use(self, name):
        program = module_programs.program(name)
        self._monkeypatch.setenv(program.variable, str(program.command))
        return self

    def module(self, name, *lines, tree=None):
        head = [] if name.endswith(".lua") else ["#%Module"]
        return write((tree or self.modules) / name, "\n".join([*head, *lines, ""]))

    def default(self, name):
        self.module(f"{name.partition('/')[0]}/.modulerc", f"module-version {name} default")

    def toolkit(self, release, name="cuda/{}", lines=(), tree=None):
        """Returns its runtime library."""
        prefix = self.apps / f"toolkit{release}"
        write(prefix / "version.txt", f"CUDA Version {release}\n")
        runtime = prefix / "lib64" / sonames(release)
        code = write(prefix / "a.c", "int cudaRuntimeGetVersion;")
        runtime.parent.mkdir(exist_ok=True)
        gcc("-shared", "-fPIC", "-o", runtime, code, f"-Wl,-soname,{runtime.name}")
        (prefix / "nvvm").mkdir(exist_ok=True)
        if name:
            paths = (f"setenv CUDA_HOME {prefix}", f"prepend-path LD_LIBRARY_PATH {prefix}/lib64")
            self.module(name.format(release), *paths, *lines, tree=tree)
        return runtime

    def program(self, path, *needs, rpath=None, targets=()):
        """With `targets`, it has made-up GPU code."""
        fatbin = container(*map(sass, targets)) if targets else b""
        code = library(path.with_name(f"{path.name}.o"), fatbin, "-c")
        main = write(path.with_name(f"{path.name}.c"), "int main(void) { return 0; }")
        flags = ["-Wl,--no-as-needed,--allow-shlib-undefined", *needs]
        gcc("-w", "-o", path, main, code, *flags, *[f"-Wl,-rpath,{rpath}"] * bool(rpath))
        code.unlink()
        return path

    def application(self, name, *lines, needs=(), **options):
        """A program, and its module."""
        path = self.program(self.apps / name / "bin" / name.partition("/")[0], *needs, **options)
        self.module(name, *lines, f"prepend-path PATH {path.parent}")
        return path

    def library(self, name, *lines, needs=(), **options):
        path = shared(self.apps / name / f"lib/lib{name.partition('/')[0]}.so.1", *needs, **options)
        self.module(name, *lines, f"prepend-path LD_LIBRARY_PATH {path.parent}")
        return path

    def log(self, *loads, name="usage.log"):
        """Each load is a user, a module, a day, and perhaps what the user typed."""
        lines = (
            f'{day}T09:00:00+00:00 login modules[7]: user="{user}" mode="load" module="{module}"'
            f' specified="{(*typed, module)[0]}"\n'
            for user, module, day, *typed in loads
        )
        return write(self.home / name, "".join(lines))

    def run(self, *words):
        """The exit status, and what it printed on both streams."""
        self.capsys.readouterr()
        return cli.main(list(map(str, words))), *self.capsys.readouterr()

    def survey(self, *words, everything=True):
        trees = ["--modulepath", self.modules] * any(self.modules.iterdir())
        whole = [self.apps, self.users, *trees] * everything
        status, out, err = self.run("survey", *whole, *words, "-o", self.file, "--format", "json")
        assert status == 0, err
        return json.loads(out)

    def plan(self, *words):
        """The JSON report. `broken` has the status and cause of each affected item."""
        _, out, err = self.run("plan", "--survey", self.file, *words, "--format", "json")
        assert out, err
        report = json.loads(out)
        report["by_subject"] = {
            each["subject"].removeprefix(f"{self.home}/"): each for each in report["affected"]
        }
        report["broken"] = {
            name: f"{each['status']} {each['cause']}" for name, each in report["by_subject"].items()
        }
        return report
