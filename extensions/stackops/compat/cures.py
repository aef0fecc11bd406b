"""What a user can type, without root, to get software that fits."""

from __future__ import annotations

from collections.abc import Sequence
from string import Template

from . import frameworks, versions
from .code_rules import fit
from .facts import Facts, Row
from .node import Node
from .software import TITLES, Framework, Package, Software
from .toolkit_rules import driver_cuda, fully_supported, has_native_target

_INSTALL = {
    # uv knows where PyTorch's makers publish each variant.
    "torch": (
        "pip install uv && uv pip install $again torch==$version $with --torch-backend=$variant"
    ),
    "tensorflow": "pip install 'tensorflow[and-cuda]==$version'",
    "jax": "pip install --upgrade 'jax[$variant]'",
    "cupy": "pip install 'cupy-$variant'",
}
_GO_WITH_TORCH = ("torchvision", "torchaudio")


def _how_well(row: Row, node: Node, facts: Facts) -> int:
    """0 if that build cannot run on the node, 1 if it runs, and 2 if it has full support."""
    build = frameworks.from_row(row, Package(row["name"]), facts)
    for cc in filter(None, (gpu.cc for gpu in node.gpu_kinds)):
        too_old = not versions.at_least(cc, build.lowest_cc or "0")
        if too_old or (build.code and fit(build.code, cc, node, facts) != "native"):
            return 0
    own, toolkit = driver_cuda(node, facts), facts.toolkit(row["cuda"])
    if not own or not toolkit or fully_supported(node, toolkit, facts):
        return 2
    return int(versions.major(own) == versions.major(row["cuda"]) >= 11)


def _best_build(framework: Framework, software: Software, node: Node, facts: Facts) -> Row | None:
    """Of the same release if that has one, and else of the newest that has."""
    version = framework.package.version
    rows = frameworks.builds_of(framework.name, facts, software.machine)

    def rank(row: Row) -> tuple[object, ...]:
        same = bool(version) and frameworks.covers(row, version)
        # On a driver that is not known, the oldest CUDA is the safest.
        cuda = float(row["cuda"]) * (1 if driver_cuda(node, facts) else -1)
        newest = versions.key(row.get("last", "999"))
        return (
            same,
            () if same else newest,
            _how_well(row, node, facts),
            row.get("default", 0),
            cuda,
        )

    return max((row for row in rows if _how_well(row, node, facts)), key=rank, default=None)


def _pip_line(row: Row, framework: Framework, software: Software) -> tuple[str, str]:
    """The release that the line installs, in words, and the line."""
    own = framework.package
    same = own.version and frameworks.covers(row, own.version)
    release = row.get("last")
    companions = [each.name for each in software.packages if each.name in _GO_WITH_TORCH]
    line = Template(row.get("install", _INSTALL[framework.name])).safe_substitute(
        variant=row["variant"],
        version=own.version if same else f"{release}.*",
        again=" ".join(f"--reinstall-package {name}" for name in ("torch", *companions)),
        **{"with": " ".join(companions)},
    )
    line = " ".join(f"'{w}'" if "*" in w and "'" not in w else w for w in line.split())
    if own.name.startswith(("cupy", "jax-cuda", "tensorflow-")):
        pjrt = own.name.replace("plugin", "pjrt")
        line = f"pip uninstall -y {' '.join(dict.fromkeys((own.name, pjrt)))} && {line}"
    title = TITLES[framework.name]
    return "the same release" if same else f"{title} {release}" if release else title, line


def _conda_line(framework: Framework, software: Software, node: Node, facts: Facts) -> str | None:
    own = driver_cuda(node, facts)
    series = [t.series for t in facts.toolkits if not own or fully_supported(node, t, facts)]
    reaching = [
        each
        for each in series
        if (toolkit := facts.toolkit(each))
        and all(versions.at_least(gpu.cc, toolkit.cc_min) for gpu in node.gpus if gpu.cc)
    ]
    if not reaching:
        return None
    cuda = reaching[-1] if own or node.gpus else "12.9"
    if versions.major(cuda) < 11 and software.named("cudatoolkit"):
        return f"conda install {framework.package.name} cudatoolkit={cuda}"
    wanted = {"torch": "pytorch-gpu", "cupy": "cupy", "jax": "jax 'jaxlib=*=*cuda*'"}
    native = (
        t.series
        for t in facts.toolkits
        if all(has_native_target(t, gpu.cc, facts) for gpu in node.gpus if gpu.cc)
    )
    first = next((each for each in native if each in reaching), "0")
    # Without a lower bound, conda would keep a build that is too old for the GPU.
    lower = "" if versions.at_least(framework.cuda or first, first) else f">={first},"
    # A login node has no driver, so conda would take the builds for CPUs there.
    return (
        f"CONDA_OVERRIDE_CUDA={cuda} conda install -c conda-forge"
        f" {wanted.get(framework.name, 'tensorflow-gpu')} 'cuda-version{lower}<={cuda}'"
    )


def other_build(framework: Framework, software: Software, node: Node, facts: Facts) -> str:
    """A sentence that names a build of the framework which fits the node."""
    if framework.package.installer == "conda" and (
        line := _conda_line(framework, software, node, facts)
    ):
        return f"Install a build that fits this node: `{line}`."
    if not (row := _best_build(framework, software, node, facts)):
        title = TITLES[framework.name]
        return f"stackops knows no published build of {title} for this node. Use other nodes."
    release, line = _pip_line(row, framework, software)
    where = "fits this node" if node.gpus or node.driver or node.driver_cuda else "has CUDA"
    return f"The {row['variant']} build of {release} {where}: `{line}`."


def _newest_module(software: Software, package: str, fits: Sequence[str]) -> str | None:
    """`fits` has the versions that would do, each as the start of a version."""
    found = [
        each
        for each in software.site_modules
        if each.package == package and any(versions.within(each.version, start) for start in fits)
    ]
    return max(found, key=lambda each: versions.key(each.version)).name if found else None


def load_module(software: Software, package: str, title: str, *fits: str) -> str:
    """How to get one of these versions from the site, to follow "Then" or to start a sentence."""
    if name := _newest_module(software, package, fits):
        return f"load the site's {title}: `module load {name}`"
    return f"load a module of {title} if there is one (`module avail {package}` lists them)"


def load_cuda(software: Software, cuda: str) -> str:
    """`cuda` is a major version or a series. From CUDA 11 on, any of the major version will do."""
    major = str(versions.major(cuda))
    exact = _newest_module(software, "cuda", [cuda]) or versions.major(cuda) < 11
    return load_module(
        software, "cuda", f"CUDA {cuda if exact else major}", cuda if exact else major
    )


def sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def in_an_image(remedy: str) -> str:
    return f"Use another image, or build this one again with the following change. {remedy}"
