"""Collect from many nodes through the site's scheduler or ssh, and judge them.

The answers are kept in --out, which `verify --from` and `plan --from` read. Running it again asks
only the missing nodes. Ctrl-C cancels this run's jobs and keeps what has arrived.
"""

from __future__ import annotations

import argparse
import hashlib
import shlex
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

from stackops.base import ranges
from stackops.base.errors import StackopsError, printable
from stackops.base.messages import counted
from stackops.cli import INTERRUPTED
from stackops.commands import fleet_options, options
from stackops.compat.facts import Facts
from stackops.compat.finding import Finding, merge
from stackops.compat.judge import judge
from stackops.compat.node import Node
from stackops.compat.stack import Stack
from stackops.fleet import job, routes
from stackops.fleet.folder import Folder
from stackops.fleet.progress import say
from stackops.fleet.review import review
from stackops.fleet.stop import Stop
from stackops.fleet.survey import Checks, Survey
from stackops.nodes.saved import parse_node
from stackops.report.output import emit
from stackops.report.record import Report
from stackops.site.site_facts import load_facts
from stackops.site.site_yaml import Site, read_site, with_site

EXAMPLE = """\
  stackops fleet -e abci --via sge -g GROUP -l rt_F=1 --out fleet
  stackops fleet --via slurm --nodes 'gpu[01-64]' --out fleet -- --reservation=maintenance
  stackops fleet -e workstation --via ssh --nodes 'gpu[01-08]' --out fleet --run"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    fleet_options.add(parser)
    options.add_stack_options(parser)
    options.add_format_option(parser)


def _site(stack: Stack) -> Site | None:
    path = stack.folder / "site.yaml" if stack.folder else None
    return read_site(path) if path and path.exists() else None


def _named_hosts(args: argparse.Namespace, via: str, site: Site | None) -> list[str]:
    if args.nodes:
        return list(dict.fromkeys(name for text in args.nodes for name in ranges.expand(text)))
    if site and not args.all and via != "local":
        return [name for group in site.groups for name in group.nodes]
    return []


def _nodes(folder: Folder, hosts: Sequence[str], site: Site | None, facts: Facts) -> list[Node]:
    def read(host: str) -> Node:
        try:
            return parse_node(host, folder.report(host), facts)
        except StackopsError as error:
            return Node(host, unreachable=f"its answer cannot be read: {error}")

    return with_site(map(read, hosts), site) if site else list(map(read, hosts))


def _verify_arguments(args: argparse.Namespace, stack: Stack) -> list[str]:
    """For the `verify` that a node runs."""
    if stack.reference:
        raise StackopsError(f"--run needs {stack.name} installed; run `spack install` in it first")
    if not stack.builds:
        raise StackopsError("--run needs a stack; name one with -e, --lock or --cuda")
    if stack.lock:
        which = ["--lock", str(stack.lock.absolute())]
    else:
        which = ["--cuda", stack.builds[0].version]
    timeout = ["--run-timeout", str(args.run_timeout)] if args.run_timeout else []
    return [*which, "--format", "json", *timeout]


def _scripts(
    args: argparse.Namespace, stack: Stack, site: Site | None, facts: Facts
) -> tuple[job.Script, Checks | None]:
    seconds = fleet_options.job_seconds(args)
    if not fleet_options.runs_checks(args):
        return job.node_script(seconds, None), None
    common = _verify_arguments(args, stack)
    # Pairs are made of nodes that passed alone, so mpi-pair brings the check `mpi` with it.
    alone = sorted({"mpi" if name == "mpi-pair" else name for name in args.run_only or ()})
    script = job.node_script(
        seconds, [*common, *(["--run-only", ",".join(alone)] if alone else ["--run"])]
    )
    wants_pairs = not args.run_only or "mpi-pair" in args.run_only
    pair_script = None
    if wants_pairs and any(build.role == "mpi" for build in stack.runtime):
        pair_script = job.pair_script(seconds, [*common, "--run-only", "mpi-pair"])

    def judge_saved(folder: Folder, hosts: Sequence[str]) -> list[Finding]:
        return judge(_nodes(folder, hosts, site, facts), stack.runtime, facts)

    asked = repr((sorted((build.hash, build.version) for build in stack.runtime), alone))
    request = f"{stack.name} {hashlib.sha256(asked.encode()).hexdigest()[:12]}"
    return script, Checks(request, pair_script, judge_saved)


def _preview(survey: Survey, hosts: Sequence[str], missing: Sequence[str]) -> Iterator[str]:
    yield f"# {counted(len(missing), 'node')} to ask, of {len(hosts):,}; nothing is submitted"
    yield from survey.route.preview(survey.script, [(host,) for host in missing])
    if survey.checks and survey.checks.pair_script:
        yield "# then the pairs, if every node passes alone"
        yield from survey.route.preview(survey.checks.pair_script, survey.pairs(hosts, set()))


def _notes(folder: Folder, hosts: Sequence[str], asked: Sequence[str]) -> Iterator[str]:
    if folder.via == "local" and len(hosts) > 1:
        yield "--via local asked this machine under each name. No other node was checked."
    if earlier := set(hosts) - set(asked):
        oldest = min(folder.report_path(host).stat().st_mtime for host in earlier)
        when = time.strftime("%Y-%m-%d %H:%M", time.localtime(oldest))
        yield (
            f"Kept {counted(len(earlier), 'answer')} from earlier runs, the oldest of {when};"
            " --again asks anew."
        )


def run(args: argparse.Namespace) -> int:
    facts = load_facts()
    stack = options.chosen_stack(args, facts)
    site = _site(stack)
    settings = fleet_options.settings(args, site.scheduler if site else {})
    script, checks = _scripts(args, stack, site, facts)
    folder, stop = Folder(Path(args.out), settings.via), Stop()
    route = routes.route(settings, folder, stop)
    hosts = route.hosts(_named_hosts(args, settings.via, site), patient=not args.dry_run)
    for host in hosts:
        job.check_host(host)
    groups = {name: group.name for group in site.groups for name in group.nodes} if site else {}
    survey = Survey(folder, route, script, checks, args.again, groups)
    if args.dry_run:
        for line in _preview(survey, hosts, survey.missing(hosts)):
            print(printable(line))
        return 0

    with folder.held(), stop.on_signals():
        missing = survey.missing(hosts)
        survey.ask_nodes(missing)
        if not stop.requested:
            survey.ask_pairs(hosts)
    if stop.requested:
        kept = sum(map(folder.has_answer, hosts))
        say(
            f"interrupted; {shlex.quote(args.out)} has the answers of {kept:,} of"
            f" {counted(len(hosts), 'node')}. Run it again, without --again, to ask the rest."
        )
        return INTERRUPTED

    nodes = _nodes(folder, hosts, site, facts)
    findings = merge([*judge(nodes, stack.runtime, facts), *review(nodes, [args.out])])
    notes = [*stack.notes, *_notes(folder, hosts, missing)]
    return emit(Report(nodes, findings, stack.name, notes, facts=facts), args.format)
