"""Really install a recipe, in an environment and a store of the tests' own.

Both stay in the state folder, so a second run builds only what changed.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import pytest
import yaml

from stackops.base import paths
from stackops.spack_adapter import process
from support import tools


def home():
    return paths.state() / "tools" / "frameworks"


def pins(recipe):
    """The file and sha256 of each Python package that a recipe pins."""
    text = (paths.ROOT / "packages" / recipe / "package.py").read_text()
    return re.findall(r'"([^"#]+)#sha256=([^"]*)"', text)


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


def write_environment(folder, specs, externals=None, store=None):
    packages = {}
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
    folder: Path

    def spack(self, *arguments, check=True):
        return process.run("-e", self.folder, *arguments, job="a test", timeout=7200, check=check)

    def prefix(self, name):
        return Path(self.spack("location", "-i", name).stdout.strip())

    def standalone_tests(self, name):
        """Each test's name with PASSED, SKIPPED or FAILED, as `spack test run` reports them."""
        alias = f"stackops-{self.folder.name}-{name}"
        self.spack("test", "run", "--externals", "--alias", alias, name, check=False)
        log = self.spack("test", "results", "--logs", alias).stdout
        self.spack("test", "remove", "-y", alias)
        print(log)
        found = re.findall(r"^(PASSED|SKIPPED|FAILED): \w+::(\w+)", log, re.MULTILINE)
        return {test: status for status, test in found}


def install(name, spec, externals=None):
    """Concretize, fetch and install `spec`. Skips when a source or a system package is lacking."""
    built = Installation(home() / name)
    write_environment(built.folder, [spec], externals, store=home() / "store")
    built.spack("concretize", "--force")
    fill = ("mirror", "fill", "-e", built.folder, "--no-upstream", "--suite", "bullseye")
    filled = subprocess.run(
        [sys.executable, "-m", "stackops", *fill], capture_output=True, text=True, check=False
    )
    if filled.returncode == 1:
        tools.missing(f"a source of {spec} can't be had: {filled.stdout}")
    assert filled.returncode == 0, filled.stderr
    done = built.spack("install", "--fail-fast", check=False)
    output = done.stdout + done.stderr
    if lacking := re.search(r"system-\S+ comes from the operating system.*", output):
        pytest.skip(lacking.group())
    assert done.returncode == 0, output[-6000:]
    return built
