"""Run a round of jobs without a scheduler: over ssh or on this machine, through ClusterShell."""

from __future__ import annotations

import re
import resource
import shlex
import shutil
from collections.abc import Sequence
from typing import Any

from ClusterShell.Event import EventHandler
from ClusterShell.Task import task_self
from ClusterShell.Worker.Exec import ExecClient, ExecWorker
from ClusterShell.Worker.Ssh import SshClient, WorkerSsh

from stackops.base.errors import StackopsError
from stackops.fleet import job
from stackops.fleet.job import Hosts, Listener, Script
from stackops.fleet.settings import Settings, duration
from stackops.fleet.stop import Stop

_CONNECT_SECONDS = 15
_SSH_FAILED = 255
# A node that dies in mid-answer is noticed in a minute. ssh takes the first value of an option.
_KEEP_ALIVE = ("-oServerAliveInterval=15", "-oServerAliveCountMax=4")


def _shell(hosts: Hosts) -> list[str]:
    """The script goes in on stdin, so no file is needed on the node."""
    return ["/bin/sh", "-s", *Script.arguments(hosts)]


def command(settings: Settings, hosts: Hosts) -> list[str]:
    """For --dry-run. ClusterShell adds BatchMode and its time limit."""
    ssh = ["ssh", *settings.options, hosts[0]] if settings.via == "ssh" else []
    return [*ssh, *_shell(hosts)]


def _worker_class(via: str) -> Any:
    """ClusterShell's worker, reading blocks: an event for each line costs far more."""
    worker: Any = WorkerSsh if via == "ssh" else ExecWorker
    client: Any = SshClient if via == "ssh" else ExecClient

    class Client(client):  # type: ignore[misc]
        def _handle_read(self, sname: str) -> None:
            self._on_nodeset_msgline(self.key, self._read(sname), sname)

    class Worker(worker):  # type: ignore[misc]
        SHELL_CLASS = Client

    return Worker


class _Call(EventHandler):  # type: ignore[misc]
    """Gathers one job's output."""

    def __init__(self, hosts: Hosts, script: Script, listener: Listener, stop: Stop) -> None:
        super().__init__()
        self.hosts, self.script, self.listener, self.stop = hosts, script, listener, stop
        self.output = bytearray()
        self.status: int | None = None
        self.started = self.over = False

    def ev_pickup(self, worker: Any, node: str) -> None:
        self.started = True

    def ev_read(self, worker: Any, node: str, sname: str, msg: bytes) -> None:
        self.output += msg
        if len(self.output) > job.MAX_OUTPUT_BYTES:
            self.end(f"it printed more than {job.MAX_OUTPUT_BYTES >> 20} MiB")
            worker.abort()

    def ev_hup(self, worker: Any, node: str, rc: int) -> None:
        self.status = rc

    def ev_close(self, worker: Any, timedout: bool) -> None:
        if timedout:
            self.end(f"silent: no answer within {duration(self.script.seconds)}")
        elif self.status is not None:
            words = job.last_words(self.output.decode(errors="replace"))
            # Without the name, so that nodes with one fault are reported together.
            words = re.sub(rf"\b{re.escape(self.hosts[0])}\b", "NODE", words) or "no output"
            what = "not reached" if self.status == _SSH_FAILED else "its answer broke off"
            self.end(f"{what}: {words}")

    def end(self, reason: str) -> None:
        if self.over:
            return
        self.over = True
        output, self.output = self.output.decode(errors="replace"), bytearray()
        if job.is_whole(output):
            self.listener.answered(self.hosts, output)
        else:
            self.listener.failed(self.hosts, job.INTERRUPTED if self.stop.requested else reason)


class _Watch(EventHandler):  # type: ignore[misc]
    """Shows progress, and ends the round on request or at the deadline."""

    def __init__(self, calls: Sequence[_Call], listener: Listener, stop: Stop, end: float) -> None:
        super().__init__()
        self.calls, self.listener, self.stop, self.end = calls, listener, stop, end

    def ev_timer(self, timer: Any) -> None:
        self.listener.waiting(f"{sum(c.started and not c.over for c in self.calls)} running")
        if self.stop.requested or self.stop.now() >= self.end:
            task_self().abort()


def run(
    settings: Settings, script: Script, jobs: Sequence[Hosts], listener: Listener, stop: Stop
) -> None:
    if settings.via == "ssh" and not shutil.which("ssh"):
        raise StackopsError("ssh is not on PATH; install openssh-client")
    task = task_self()
    # Each connection takes two descriptors, and two more while it starts.
    descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    task.set_info("fanout", max(1, min(settings.in_flight, descriptors // 3 - 8)))
    task.set_info("connect_timeout", _CONNECT_SECONDS)
    task.set_info("ssh_options", shlex.join([*settings.options, *_KEEP_ALIVE]))
    task.set_default("stdout_msgtree", False)
    calls = [_Call(hosts, script, listener, stop) for hosts in jobs]
    make_worker = _worker_class(settings.via)
    for call in calls:
        line = shlex.join(["exec", *_shell(call.hosts)])
        worker = make_worker(call.hosts[0], handler=call, timeout=script.seconds, command=line)
        task.schedule(worker)
        worker.write(script.text.encode(errors="surrogateescape"))
        worker.set_write_eof()
    watch = _Watch(calls, listener, stop, stop.now() + settings.deadline)
    task.timer(0.2, watch, interval=0.2, autoclose=True)
    task.resume()
    deadline = f"the deadline of {duration(settings.deadline)}"
    for call in calls:
        late = f"silent: no answer by {deadline}"
        call.end(late if call.started else f"not asked: {deadline} passed first")
