"""The user's software: lists of packages and modules, variables, ldd, and frameworks' reports."""

from __future__ import annotations

import re
from collections.abc import Iterator

from stackops.compat import frameworks
from stackops.compat.facts import Facts
from stackops.compat.node import Nvcc
from stackops.compat.software import Framework, Package, Software

_NAME = (
    r"(?:py)?torch(?:vision|audio|[-_][a-z]{1,20})?|nvidia[-_][a-z_-]{1,40}(?:cu[0-9]{2})?"
    r"|cupy(?:[-_]cuda[0-9]{2,3}x?)?|jax(?:lib|[-_]cuda[0-9]{2}[-_](?:plugin|pjrt))?|xformers"
    r"|tensorflow(?:[-_][cg]pu)?|tf[-_]nightly|cudatoolkit|cuda[-_](?:version|cudart)|cudnn|cpuonly"
)
_VERSION = r"v?([0-9]{1,4}(?:\.[0-9]{1,8}){1,4})(?:[.]?(?:a|b|rc|dev|post)[0-9]{1,10})?(?:\+([\w.]{1,60}))?"
#: A line of pip list, pip freeze, conda list, conda's YAML, collect_env or a framework's report.
_LISTED = (
    rf"(?im)^(?:- |\[(?:pip3?|conda)\] )?({_NAME})(?:==?| |: |(?:\.__version__| version) ?[:=] ?)"
    rf"['\"]?{_VERSION}['\"]?(?:[= ]([\w.]*[a-z_][\w.]*|[0-9])(?: [\w./:-]+)?)?$"
)
#: The same in a command, a file name or a sentence.
_MENTIONED = (
    rf"(?i)(?<![\w/.-])({_NAME})(?:\[[\w,-]{{1,40}}\])?(?:==?|[ -]|:? version:? |: ){_VERSION}"
)
_OF_REPORTS = {"pytorch": "torch"}
_SEEN_IN_USE = {
    "torch": r"/torch/|torch\.[a-z_]|import torch|c10::|PyTorch|ProcessGroupNCCL|TORCH_USE|torchrun",
    "tensorflow": r"tensorflow/|import tensorflow|\btf\.|TensorFlow|local_xla",
    "jax": r"/jax(?:lib|_plugins)?/|import jax|\bjax\.|jaxlib|xla_bridge|XlaRuntimeError|JAX",
    "cupy": r"/cupy/|import cupy|\bcupy(?:_backends|\.)|CuPy",
}
_MODULE = r"[A-Za-z][\w.+-]{0,60}(?:/[\w.+-]{1,60}){0,4}"
_TOOLKIT = r"(?i)(?:^|/)cuda(?:-?toolkit|core)?[-/_]?((?:1[0-9]|[7-9])\.[0-9])(?![0-9])"
_LIBRARY_PATH = (
    r"LD_LIBRARY_PATH\}?\"?(?:=|: |\n)\"?((?:\$\{?LD_LIBRARY_PATH\}?)?:?/[^\s\"]{1,8000})"
)


def _package(name: str, version: str, local: str, build: str, conda: bool) -> Package:
    name = name.lower().replace("_", "-")
    by_conda = (build and not build.startswith("pypi")) or (conda and not local)
    name = name if by_conda else _OF_REPORTS.get(name, name)
    return Package(name, version, build if by_conda else local, "conda" if by_conda else "pip")


def _mentioned(text: str) -> Iterator[Package]:
    """Only what the ticket names in one version. pip's complaints name those that are absent."""
    found: dict[str, set[Package]] = {}
    for each in re.finditer(_MENTIONED, text):
        line = text[max(each.start() - 300, 0) : each.end() + 300]
        before, after = (
            line[: min(each.start(), 300)].rpartition("\n")[2],
            text[each.end() :][:200].partition("\n")[0],
        )
        if not re.search(
            r"(?i)requires|uninstall|found existing|compiled|module |not find", before
        ):
            package = _package(each[1], each[2], each[3] or "", "", "conda " in before)
            index = (
                re.search(r"/whl/(cu[0-9]+|cpu)\b", after)
                if package.name.startswith("torch")
                else None
            )
            package = package._replace(build=index[1]) if index and not package.build else package
            found.setdefault(package.name, set()).add(package)
    for alike in found.values():
        if len({each.version for each in alike}) == 1 and len({p.build for p in alike} - {""}) < 2:
            yield max(alike)


def _packages(text: str) -> list[Package]:
    found = {each.name: each for each in _mentioned(text)}
    for name in re.findall(r"(?<![\w-])cupy[-_]cuda[0-9]{2,3}x?\b", text)[:1]:
        found.setdefault(name.replace("_", "-"), Package(name.replace("_", "-")))
    listed: dict[str, Package] = {}
    for line in re.finditer(_LISTED, text):
        package = _package(line[1], line[2], line[3] or "", line[4] or "", conda=False)
        earlier = listed.get(package.name)
        # pip does not show the local version of a wheel that has it only in its own files.
        if not earlier or package.build or earlier.version != package.version:
            listed[package.name] = package
    # What a user has tried to install says less than what is there.
    for family in ("cupy", "torch", "pytorch") if listed else ():
        if any(name.startswith(family) for name in listed):
            found = {
                name: each
                for name, each in found.items()
                if not name.startswith(family)
                or (
                    name in listed
                    and listed[name].version == each.version
                    and each.build
                    and not listed[name].build
                )
            }
    merged = {
        **found,
        **{
            n: p
            for n, p in listed.items()
            if p.build or not (n in found and found[n].build and found[n].version == p.version)
        },
    }
    if re.search(r"conda (?:install|create) [^\n]{0,200}\bpytorch\b(?![=-])", text):
        is_known = merged.keys() & {"torch", "pytorch"}
        merged.update({} if is_known else {"pytorch": Package("pytorch", installer="conda")})
    return list(merged.values())


def _as_torch_reports(torch: Framework | None, text: str, facts: Facts) -> Framework | None:
    """What PyTorch says of its own build outranks its name and the table."""
    built = re.findall(
        r"CUDA used to build PyTorch: (\w[\w. ]{0,20})|torch\.version\.cuda\)?(?: ?[:=] ?|\n)'?([\w.]+)",
        text,
    )
    said = "".join(built[-1]) if built else ""
    targets = re.search(
        r"supports CUDA capabilities ((?:(?:sm|compute)_\w+\s?)+)|get_arch_list\(\)\)?\n\[([^\]]{1,400})\]",
        text,
    )
    span = re.search(r"supported by this version of PyTorch is\s\(?([0-9.]+)\)?", text)
    if not (said or targets or span):
        return torch
    torch = torch or Framework("torch", Package("torch"))
    if series := re.match(r"[0-9]{1,2}\.[0-9]", said):
        # The table's targets are for a wheel of that CUDA, and this need not be a wheel.
        same = torch.cuda == series[0] and not torch.assumed
        torch = torch if same else Framework("torch", torch.package, series[0])
    elif said in ("None", "Could not collect", "N/A") and not re.search(
        r"(?:ROCM used to build PyTorch:|version\.hip =) [0-9]|PyTorch version: N/A", text
    ):
        return Framework("torch", torch.package, cpu_only=True)
    if targets:
        names = re.findall(r"(?:sm|compute)_\w+", targets[0])
        return torch._replace(code=frameworks.code_of(names, torch.cuda, facts), assumed=False)
    return torch


def _modules(text: str) -> Iterator[str]:
    listings = re.findall(
        r"Currently Loaded Module\w*:\n((?:[0-9]{1,3}\) [^\n]{1,400}\n?){1,200})", text
    )
    if listings:
        yield from re.findall(rf"[0-9]\) ({_MODULE})", listings[-1])
    elif loaded := re.findall(r"LOADEDMODULES=(\S{1,8000})", text):
        yield from loaded[-1].split(":")
    else:
        for line in re.findall(
            rf"(?m)\b(?:module (?:load|add)|^ml)((?: {_MODULE}){{1,20}})$", text
        ):
            yield from line.split()


def _toolkits(text: str, modules: list[str], path: list[str]) -> Iterator[tuple[str, str]]:
    homes = re.findall(r"\b(?:CUDA_HOME|CUDA_PATH|CUDA_ROOT|CUDA Root)(?:=| : )(/\S{1,400})", text)
    for kind, names in (("", homes), ("", path), ("the module ", modules)):
        for name in names:
            if found := re.search(_TOOLKIT, name):
                yield found[1], kind + name
    for series in re.findall(r"CUDA runtime version: ([0-9]{1,2}\.[0-9])", text)[-1:]:
        yield series, "nvcc"


def frameworks_in_use(text: str) -> tuple[str, ...]:
    """Those of a traceback if there is one, since a sentence may name any that works."""
    frames = "\n".join(re.findall(r"(?m)^.{0,40}File \"?[^\n]{1,400}|^/\S{1,400}\.py:[0-9]", text))
    for part in (frames, text):
        if found := tuple(name for name, mark in _SEEN_IN_USE.items() if re.search(mark, part)):
            return found
    return ()


def read(text: str, nvcc: Nvcc | None, facts: Facts) -> Software:
    packages = (
        _packages(text)
        if re.search(r"(?i)torch|cupy|jax|tensorflow|nvidia[-_]|cud[an]", text)
        else []
    )
    machine = "aarch64" if "aarch64" in text and "x86_64" not in text else None
    found = frameworks.frameworks_in(packages, machine, facts)
    torch = next((each for each in found if each.name == "torch"), None)
    torch = _as_torch_reports(torch, text, facts) if "orch" in text else torch
    modules = list(dict.fromkeys(_modules(text)))
    settings = re.findall(_LIBRARY_PATH, text)
    path = [folder for each in settings for folder in each.split(":") if folder.startswith("/")]
    toolkits = [*([(nvcc.series, "nvcc")] if nvcc else []), *_toolkits(text, modules, path)]
    return Software(
        packages=tuple(packages),
        frameworks=(*filter(None, [torch]), *(each for each in found if each.name != "torch")),
        toolkits=tuple(dict.fromkeys(toolkits)),
        modules=tuple(modules),
        library_path=tuple(dict.fromkeys(path)) if settings else None,
        loaded=tuple(
            dict.fromkeys(
                re.findall(r"(?:=>|Could not load library) (/\S{1,400}\.so[.0-9]{0,20})", text)
            )
        )[:200],
        machine=machine,
    )
