"""Which checks a stack calls for, in which order, and the findings of a whole run."""

from __future__ import annotations

import argparse
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace
from functools import cache, partial
from typing import Any

from stackops.base.errors import StackopsError
from stackops.compat.build import Build
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.runs import baseline, frameworks, gpu, installed, mpi
from stackops.runs.checks import CHECKS
from stackops.runs.result import Outcome, Result, findings_of
from stackops.runs.runner import Runner

_NOT_INSTALLED = Outcome(
    "unknown",
    "not-run",
    "not installed here",
    "Install the stack first: spack install. For --cuda, put its nvcc on PATH.",
)


def checks_of(build: Build) -> tuple[str, ...]:
    if build.name == "cuda":
        return ("devices", *gpu.PER_GPU)
    if build.name == "nccl":
        return ("nccl",)
    if build.role == "mpi":
        return ("mpi", *(["mpi-gpu"] if mpi.is_cuda_aware(build) else []), "mpi-pair")
    return ("framework",) if build.name in frameworks.FRAMEWORKS else ()


def _run_all(runner: Runner, hosts: Sequence[str]) -> None:
    """One at a time, so that no check disturbs another's figures."""
    open_gpus = cache(partial(gpu.open_gpus, runner))

    def side_of(toolkit: Build | None) -> gpu.GpuSide:
        if not toolkit or not installed.prefix_of(toolkit):
            return gpu.GpuSide(fault=_NOT_INSTALLED)
        hang = gpu.hang(runner)
        return gpu.GpuSide(fault=hang) if hang else open_gpus(toolkit)

    for build in sorted(runner.stack.runtime, key=lambda build: build.name != "cuda"):
        wanted = [name for name in checks_of(build) if runner.wants(name)]
        toolkit = installed.toolkit_of(build, runner.stack) if wanted else None
        if not wanted or (build.name == "cuda" and build != toolkit):
            continue
        if not installed.prefix_of(build):
            for name in wanted:
                runner.skip(name, build, _NOT_INSTALLED)
        elif build.name == "cuda":
            gpu.check_toolkit(runner, build, side_of(build))
        elif build.name == "nccl":
            gpu.check_nccl(runner, build, side_of(toolkit))
        elif build.role == "mpi":
            side = side_of(toolkit) if "mpi-gpu" in wanted else None
            mpi.check_mpi(runner, build, side, hosts if "mpi-pair" in wanted else ())
        else:
            on_gpu = toolkit and build.variants.get("cuda") is not False
            frameworks.check_framework(runner, build, side_of(toolkit) if on_gpu else None)


def _left_out(results: Sequence[Result]) -> Iterator[Finding]:
    """One finding for all that a missing GPU or installation kept from running."""
    for why in (gpu.NO_GPU, _NOT_INSTALLED):
        left = [result for result in results if result.outcome == why]
        names = ", ".join(dict.fromkeys(result.check for result in left))
        if left and why == gpu.NO_GPU:
            message = f"the GPU side could not be checked ({names}): {why.summary}"
            yield Finding(why.status, why.cause, "GPU checks", message, why.remedy)
        elif left:
            first, *others = dict.fromkeys(result.subject for result in left)
            subject = f"{first} and {len(others)} more" if others else first
            yield Finding(why.status, why.cause, subject, f"{why.summary}, so not run", why.remedy)
    if not results:
        message = "the stack holds nothing that the chosen checks use"
        remedy = "The checks cover CUDA, NCCL, MPI and frameworks; see docs/run-checks.md."
        yield Finding("unknown", "not-run", "stack", message, remedy)


def _wanted(args: argparse.Namespace) -> set[str]:
    if args.run_only and "mpi-pair" in args.run_only and not args.mpi_hosts:
        raise StackopsError("the check mpi-pair needs two hosts: add --mpi-hosts A,B")
    chosen = set(args.run_only or CHECKS)
    return chosen | {"mpi-pair"} if args.mpi_hosts else chosen - {"mpi-pair"}


def run_suite(
    stack: Stack, node: Node, facts: Facts, args: argparse.Namespace
) -> tuple[list[Finding], dict[str, Any]]:
    runner = Runner(
        installed.with_bare_toolkit_found(stack), node, facts, _wanted(args), args.run_timeout
    )
    earlier = baseline.read_baseline(args.baseline) if args.baseline else None
    if args.save_baseline:
        baseline.require_writable(args.save_baseline)

    _run_all(runner, args.mpi_hosts or ())

    results = runner.results
    findings = [*findings_of(results), *_left_out(results)]
    measured = baseline.steady([each for result in results for each in result.measurements])
    if earlier:
        findings += baseline.compare(earlier, node, measured, args.slowdown)
    if args.save_baseline:
        healthy = all(result.outcome.status in ("ok", "warn") for result in results)
        findings.append(baseline.save_baseline(args.save_baseline, node, measured, healthy))
    return [replace(finding, nodes=(node.name,)) for finding in findings], {
        "checks": [result.as_json() for result in results],
        "measurements": [asdict(each) for each in measured],
    }
