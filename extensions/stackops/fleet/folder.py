"""The --out folder: a subfolder for each node, which `verify --from` reads, and the run's state."""

from __future__ import annotations

import contextlib
import errno
import fcntl
import json
import re
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path

from stackops.base import files
from stackops.base.errors import StackopsError
from stackops.fleet import run_record
from stackops.fleet.run_record import RunRecord
from stackops.nodes import collector

SCHEMA = 1
STATE = ".fleet.json"
_JOB_NAME = re.compile(r"stackops-[a-z]{6}")


class Folder:
    def __init__(self, path: Path, via: str) -> None:
        self.path = path
        self.via = via
        self.jobs = path.absolute() / ".jobs"
        #: The names of jobs that may still be in the scheduler's queue.
        self.job_names: Sequence[str] = ()

    @contextlib.contextmanager
    def held(self) -> Iterator[None]:
        """Make the folder, and keep a second run out of it."""
        if self.path.exists() and not self.path.is_dir():
            raise StackopsError(f"{self.path} is a file; --out names a folder")
        self.path.mkdir(parents=True, exist_ok=True)
        self._read_state()
        with open(self.path / ".lock", "w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except OSError as error:  # Lustre without its flock option has no locks at all
                if error.errno in (errno.EAGAIN, errno.EACCES):
                    raise StackopsError(f"another stackops fleet is using {self.path}") from None
            self._write_state(self.job_names)
            yield

    def _read_state(self) -> None:
        path = self.path / STATE
        if not path.exists():
            # `verify --from` would take any other subfolder for a node.
            others = (item for item in self.path.iterdir() if not item.name.startswith("."))
            if any(item.is_dir() and not (item / collector.FILE_NAME).exists() for item in others):
                raise StackopsError(f"{self.path} holds other folders; give --out a new one")
            return
        state = files.read_json(path)
        if not isinstance(state, dict) or state.get("schema") != SCHEMA:
            raise StackopsError(f"{path} is not in format {SCHEMA}; give --out a new folder")
        via, names = state.get("via"), state.get("job_names")
        if not isinstance(names, list) or not all(_JOB_NAME.fullmatch(str(n)) for n in names):
            raise StackopsError(f"{path} is damaged; remove it, and no answer is lost")
        if via != self.via and ("local" in (via, self.via) or names):
            raise StackopsError(
                f"{self.path} belongs to a run with --via {via}; use that again, or a new folder"
            )
        self.job_names = names

    def _write_state(self, job_names: Sequence[str]) -> None:
        self.job_names = job_names
        state = {"schema": SCHEMA, "via": self.via, "job_names": job_names}
        files.write_whole(self.path / STATE, json.dumps(state) + "\n")

    def open_jobs(self, job_names: Sequence[str]) -> None:
        """Start with no output, so that an old answer is never taken for a new one."""
        self._write_state(job_names)
        shutil.rmtree(self.jobs, ignore_errors=True)
        self.jobs.mkdir(exist_ok=True)
        for old in self.jobs.glob("*.out"):
            old.unlink()

    def close_jobs(self, job_names: Sequence[str]) -> None:
        """The folder stays: a job that cannot open its output may close its node's queue."""
        self._write_state(job_names)

    def report_path(self, host: str) -> Path:
        return self.path / host / collector.FILE_NAME

    def report(self, host: str) -> str:
        return files.decode(files.read_bytes(self.report_path(host)), "replace")

    def has_answer(self, host: str) -> bool:
        try:
            return collector.is_whole(self.report(host))
        except StackopsError:
            return False

    def save_report(self, host: str, text: str) -> None:
        (self.path / host).mkdir(exist_ok=True)
        files.write_whole(self.report_path(host), text)

    def runs(self, host: str) -> list[RunRecord]:
        """The results of `--run` on this host: its own, then those of its pairs."""
        return run_record.read_all(self.path / host)

    def save_run(self, record: RunRecord) -> None:
        for host in record.hosts:
            files.write_whole(self.path / host / record.file_name(host), record.to_json())

    def drop_run(self, record: RunRecord) -> None:
        for host in record.hosts:
            (self.path / host / record.file_name(host)).unlink(missing_ok=True)
