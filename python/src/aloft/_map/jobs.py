"""A map's workers as managed jobs."""

from __future__ import annotations

import contextvars

from aloft import _binary, _gateway, jobs, requests
from aloft.task import Task

from . import bootstrap
from .backend import JobState
from .guard import Guard

_LOG_LINES = 20


class ManagedJobs:
    """The Backend of a real map. All its jobs have the task's name, which no other job has."""

    def __init__(self, name: str, task: Task, pool: str | None) -> None:
        self._name, self._task, self._pool = name, task, pool
        # The calls come from other threads, and must have the workspace and the config of the caller's.
        self._context = contextvars.copy_context()
        self._program = _binary.find()
        self._guard: Guard | None = None
        self._is_closed = False

    def launch(self, count: int) -> list[int]:
        self._guard = self._guard or Guard([self._program, "jobs", "cancel", "--yes", "--name", self._name])
        ids, _ = self._context.copy().run(lambda: requests.get(jobs.launch(self._task, pool=self._pool, num_jobs=count)))
        if self._is_closed:  # The submission took longer than the guard waited.
            self.cancel(ids)
        return ids

    def watch(self, ids: list[int]) -> tuple[list[JobState], int]:
        reply = self._context.copy().run(_gateway.call, "jobs/watch", {"ids": ids, "pool": self._pool})
        return [JobState(**job) for job in reply["jobs"] or []], reply["others_waiting"]

    def log_tail(self, job_id: int) -> str:
        request = {"id": job_id, "tail": _LOG_LINES}
        chunks = self._context.copy().run(lambda: list(_gateway.stream("jobs/logs", request, on_event=lambda _: None)))
        return b"".join(chunks).decode(errors="replace")

    def cancel(self, ids: list[int]) -> None:
        self._context.copy().run(lambda: requests.get(jobs.cancel(job_ids=ids)))

    def attach_command(self, job: JobState) -> list[str]:
        return [self._program, "ssh", "--no-tty", job.cluster, bootstrap.attach_script(self._name, job.id, job.attempt)]

    def close(self, *, is_clean: bool) -> None:
        self._is_closed = True
        if self._guard:
            self._guard.close(run_command=not is_clean)
