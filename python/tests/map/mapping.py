"""Runs aloft.map's real workers as processes of this machine, in place of managed jobs."""

import contextlib
import os
import signal
import subprocess
import sys
import time

import pytest

from aloft._map import bootstrap
from aloft._map.backend import JobState, Timing
from aloft._map.program import Program
from aloft._map.progress import Display
from aloft._map.run import Run, Settings

QUICK = Timing(least_pause=0.01, most_pause=0.05)


def eventually(check, seconds=30):
    deadline = time.monotonic() + seconds
    while not check():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.03)


class Job:
    def __init__(self, job_id, jobs):
        self.id, self.jobs = job_id, jobs
        self.attempt, self.is_cancelled = 0, False
        self.log = jobs.home / f"{job_id}.log"
        self.start()

    def start(self):
        self.attempt += 1
        env = {**self.jobs.env, "SKYPILOT_MANAGED_JOB_ID": str(self.id), "ALOFT_JOB_ATTEMPT": str(self.attempt)}
        with self.log.open("a") as log:
            self.process = subprocess.Popen(
                ["sh", "-c", self.jobs.script], cwd=self.jobs.home, env=env, stdout=log, stderr=log, start_new_session=True
            )

    def signal(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.process.pid, number)

    def state(self):
        """A worker that was killed is recovered, as one on a lost node is."""
        if self.is_cancelled:
            return JobState(self.id, "CANCELLED", self.attempt)
        if self.process.poll() in (-signal.SIGKILL, 128 + signal.SIGKILL):
            self.start()
        if self.process.poll() is None:
            return JobState(self.id, "RUNNING", self.attempt, "here")
        return JobState(self.id, "FAILED" if self.process.returncode else "SUCCEEDED", self.attempt)


class Jobs:
    """A Backend."""

    def __init__(self, home):
        self.home, self.all = home, []
        self.env = {"HOME": str(home), "PATH": os.defpath, "PYTHONUNBUFFERED": "1", bootstrap.ARCHIVE_VARIABLE: bootstrap.archive()}
        self.waiting, self.is_closed, self.dial_prefix = 0, False, "echo noise from .bashrc; "

    def map(self, function, items, *, workers=1, processes=1, retries=2, return_exceptions=False, timing=QUICK, python=None, workdir=None):
        self.script = "exec " + bootstrap.run_script("test", python or self.bare_python(), processes, timing.patience)
        settings = Settings(workers, processes, retries, return_exceptions, timing=timing)
        return Run(Program(function, workdir), self, settings, Display("test")).results(iter(items))

    def bare_python(self):
        return os.environ.get("ALOFT_TEST_WORKER_PYTHON", getattr(sys, "_base_executable", sys.executable))

    def launch(self, count):
        new = [Job(len(self.all) + 1 + i, self) for i in range(count)]
        self.all += new
        return [job.id for job in new]

    def watch(self, ids):
        return [self.all[job_id - 1].state() for job_id in ids], self.waiting

    def log_tail(self, job_id):
        return self.all[job_id - 1].log.read_text()

    def cancel(self, ids):
        for job_id in ids:
            self.all[job_id - 1].is_cancelled = True
            self.all[job_id - 1].signal(signal.SIGTERM)

    def attach_command(self, job):
        return ["env", f"HOME={self.home}", "sh", "-c", self.dial_prefix + bootstrap.attach_script("test", job.id, job.attempt)]

    def close(self, *, is_clean):
        self.is_closed = True
        if not is_clean:
            self.cancel([job.id for job in self.all])

    def running(self):
        return sum(job.process.poll() is None for job in self.all)


@pytest.fixture
def jobs(tmp_path):
    """Every test also checks that its map leaves no worker behind."""
    home = tmp_path / "node"
    home.mkdir()
    backend = Jobs(home)
    yield backend
    try:
        eventually(lambda: not backend.running())
    finally:
        for job in backend.all:
            job.signal(signal.SIGKILL)
