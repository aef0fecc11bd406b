"""PBS Professional and OpenPBS, from their manual: qsub, qstat, qselect and pbsnodes.

No PBS server has run this. It reads the plain listings, which all releases print alike.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from typing import ClassVar

from stackops.fleet.job import Script
from stackops.fleet.scheduler import (
    BadRequest,
    HostState,
    JobState,
    Outage,
    QueueFull,
    Scheduler,
    SchedulerError,
    user,
)

_CLOSED = {
    "down": "down",
    "state-unknown": "down",
    "unresolvable": "down: the server cannot resolve its name",
    "stale": "down: its pbs_mom no longer reports it",
    "offline": "drained",
    "maintenance": "in maintenance",
}
_GONE = r"Unknown Job Id|Job has finished"
_SELECT = re.compile(r"(?:^|,)select=([^,]*)")


def _records(listing: str) -> dict[str, dict[str, str]]:
    """Each heading with its indented `name = value` lines, which continue after a tab."""
    records: dict[str, dict[str, str]] = {}
    record: dict[str, str] = {}
    for line in listing.replace("\n\t", "").splitlines():
        if line[:1].strip():
            record = records.setdefault(line.removeprefix("Job Id:").strip(), {})
        elif " = " in line:
            name, _, value = line.partition(" = ")
            record[name.strip()] = value.strip()
    return records


def _without_select(options: Sequence[str]) -> tuple[list[str], list[str] | None]:
    """The other options, and the resources in the first chunk of the last select."""
    kept: list[str] = []
    chunk = None
    words = iter(options)
    for word in words:
        if not word.startswith("-l"):
            kept.append(word)
            continue
        resources = word[2:] or next(words, "")
        for select in _SELECT.findall(resources):
            parts = select.partition("+")[0].split(":")
            chunk = [p for p in parts if "=" in p and not p.startswith(("host=", "vnode="))]
        if rest := _SELECT.sub("", resources).strip(","):
            kept += ["-l", rest]
    return kept, chunk


class Pbs(Scheduler):
    title = "PBS"
    job_id = r"^(\d+(?:\.\S+)?)\s*$"
    errors: ClassVar[Mapping[type[SchedulerError], str]] = {
        QueueFull: r"would exceed .*limit|Maximum number of jobs",
        Outage: r"cannot connect to (server|host)|Communication failure|Connection refused"
        r"|End of File|Server shutting down",
        BadRequest: r"usage:|illegal|invalid option|Unknown (queue|resource)|Bad [UG]ID"
        r"|Unauthorized Request|Access to queue is denied|pbsconf error",
    }

    def hosts(self) -> list[HostState]:
        found = []
        listing = self.call(["pbsnodes", "-a"], harmless="Server has no node list")
        for name, record in _records(listing).items():
            states = [state.strip() for state in record.get("state", "").split(",")]
            closed = next((_CLOSED[state] for state in _CLOSED if state in states), None)
            if closed and (comment := record.get("comment")):
                closed += f": {comment}"
            gpus = record.get("resources_available.ngpus", "")
            busy = states != ["free"] or "jobs" in record
            host = record.get("resources_available.host", name)
            found.append(HostState(host, closed, busy, int(gpus) if gpus.isdecimal() else 0))
        return found

    def command(self, hosts: Sequence[HostState], script: Script, output: str) -> list[str]:
        names = tuple(host.name for host in hosts)
        options, chunk = _without_select(self.options(hosts))
        if chunk is None:
            # The cgroups hook hides from a job the GPUs that it did not ask for.
            gpus = min(host.gpus for host in hosts)
            chunk = [f"ngpus={gpus}"] if gpus else []
        select = "+".join(":".join(["1", f"host={name}", *chunk]) for name in names)
        minutes, seconds = divmod(script.seconds, 60)
        walltime = f"walltime={minutes // 60:02}:{minutes % 60:02}:{seconds:02}"
        # A script file takes no arguments in PBS, so a pair's job is an executable with them.
        arguments = script.arguments(names)
        program = ["--", "/bin/sh", str(self.folder / script.name), *arguments]
        return [
            *("qsub", "-f"),  # no background process, which could outlive the run
            *([] if any("walltime=" in word for word in options) else ["-l", walltime]),
            *options,
            *("-N", self.job_name, "-l", f"select={select}"),
            *("-S", "/bin/sh", "-r", "n", "-m", "n", "-j", "oe", "-o", output),
            *(program if arguments else [script.name]),
        ]

    def jobs(self, ids: Sequence[str]) -> dict[str, JobState]:
        listing = self.call(["qstat", "-f", *ids], harmless=_GONE) if ids else ""
        # qstat may spell the server's name otherwise than qsub did.
        by_number = {id.partition(".")[0]: job for id, job in _records(listing).items()}
        states = {}
        for id in ids:
            job = by_number.get(id.partition(".")[0], {})
            letter, comment = job.get("job_state", "F"), job.get("comment", "")
            # PBS holds a job that it has failed to start too often.
            if comment.startswith("Can Never Run") or (letter == "H" and "failed" in comment):
                states[id] = JobState("stuck", f"its job cannot start: {comment}")
            elif letter in ("Q", "H", "W", "T", "M"):
                states[id] = JobState("waiting", comment or ("held" if letter == "H" else ""))
            elif letter not in ("F", "X"):
                states[id] = JobState("running", "suspended" if letter in ("S", "U") else "")
        return states

    def own_jobs(self) -> list[str]:
        return self.call(["qselect", "-u", user(), "-N", self.job_name]).split()

    def cancel(self, ids: Sequence[str]) -> None:
        self.call(["qdel", *ids], harmless=f"{_GONE}|Request invalid for state of job")
