"""Really install a recipe, in an environment and a store of the tests' own.

Both stay in the state folder, so a second run builds only what changed.
"""

import ast
import os
import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from stackops.base import paths
from stackops.spack_adapter import process
from support import old_compiler, tools


def home():
    return paths.state() / "tools" / "frameworks"


def pins(recipe):
    """The file and sha256 of each Python package that a recipe pins."""
    text = (paths.ROOT / "packages" / recipe / "package.py").read_text()
    return re.findall(r'"([^"#]+)#sha256=([^"]*)"', text)


def recipe_constant(recipe, name):
    """The value of a class attribute that a recipe writes as a literal."""
    tree = ast.parse((paths.ROOT / "packages" / recipe / "package.py").read_text())
    assignments = (node for node in ast.walk(tree) if isinstance(node, ast.Assign))
    (value,) = [node.value for node in assignments if ast.unparse(node.targets[0]) == name]
    return ast.literal_eval(value)


def old_python(version):
    """conda-forge's build of exactly this Python, as an external, with the pip of its time."""
    prefix = tools.conda(f"python-{version}-ensurepip", f"python={version}", "pip")
    if not any(prefix.glob("lib/python*/site-packages/pip-9.*")):
        python = (prefix / "bin" / "python", "-E", "-s", "-m")
        subprocess.run([*python, "pip", "uninstall", "-qy", "pip", "setuptools"], check=True)
        subprocess.run([*python, "ensurepip"], check=True)
    return {f"python@={version}+shared": prefix}


def placeholders(*specs):
    """Empty folders that stand in for toolkits which can't be had. Nothing runs against them."""
    folder = home() / "placeholder"
    folder.mkdir(parents=True, exist_ok=True)
    return dict.fromkeys(specs, folder)


def with_old_compiler():
    """Package settings that build everything with gcc 7.5, as `abci` does with 4.8.5."""
    required = {"require": [f"gcc@{old_compiler.VERSION}"]}
    return {
        "all": {"require": ["target=x86_64"]},
        "gcc": {"externals": [old_compiler.external()], "buildable": False},
        **{language: dict(required) for language in ("c", "cxx", "fortran")},
    }


def write_environment(folder, specs, externals=None, store=None, packages=()):
    packages = dict(packages)
    for spec, prefix in (externals or {}).items():
        entry = {"spec": spec, "prefix": str(prefix)}
        packages[re.match(r"[\w-]+", spec).group()] = {"buildable": False, "externals": [entry]}
    manifest = {
        "include": ["$STACKOPS_ROOT/site-config/solver-cut.yaml"],
        "repos": {"abci": "$STACKOPS_ROOT/spack_repo/abci"},
        "specs": list(specs),
        "packages": packages,
        "concretizer": {"unify": False, "reuse": False},
        "config": {"install_tree": {"root": str(store or folder / "store")}},
        "view": False,
    }
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "spack.yaml").write_text(yaml.safe_dump({"spack": manifest}))


@dataclass
class Installation:
    """A Spack environment. Spack runs in it without a network."""

    folder: Path

    @property
    def lock(self):
        return self.folder / "spack.lock"

    def command(self):
        unshare = ["unshare", "--net", *(["--map-current-user"] if os.geteuid() else [])]
        return [*unshare, process.require_spack("a test"), "-e", self.folder]

    def spack(self, *arguments, check=True):
        done = subprocess.run(
            [*self.command(), *arguments],
            env=process.environment(),
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=7200,
        )
        assert not (check and done.returncode), done.stdout + done.stderr
        return done

    def prefix(self, name):
        return Path(self.spack("location", "-i", name).stdout.strip())

    def fill_mirror(self, *options):
        fill = ("mirror", "fill", "-e", self.folder, "--no-upstream", "--suite", "bullseye")
        filled = subprocess.run(
            [sys.executable, "-m", "stackops", *fill, *options], capture_output=True, text=True
        )
        if filled.returncode == 1:
            tools.missing(f"a source is not available: {filled.stdout}")
        assert filled.returncode == 0, filled.stderr

    def install(self):
        """Concretize, fetch and install. Skips when a source or a system package is missing."""
        self.spack("concretize", "--force")
        self.fill_mirror()
        done = self.spack("install", "--fail-fast", check=False)
        output = done.stdout + done.stderr
        if lacking := re.search(r"system-\S+ comes from the operating system.*", output):
            pytest.skip(lacking.group())
        assert done.returncode == 0, output[-6000:]
        return self

    def standalone_tests(self, name):
        """Each test's name with PASSED, SKIPPED or FAILED, as `spack test run` reports them."""
        alias = f"stackops-{self.folder.name}-{name}"
        self.spack("test", "run", "--externals", "--alias", alias, name, check=False)
        log = self.spack("test", "results", "--logs", alias).stdout
        self.spack("test", "remove", "-y", alias)
        print(log)
        found = re.findall(r"^(PASSED|SKIPPED|FAILED): \w+::(\w+)", log, re.MULTILINE)
        return {test: status for status, test in found}


def install(name, spec, externals=None, packages=()):
    write_environment(home() / name, [spec], externals, home() / "store", packages)
    return Installation(home() / name).install()
