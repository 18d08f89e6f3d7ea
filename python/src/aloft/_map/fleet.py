"""Decides which workers there should be: it launches them while items wait, and lets them go when none do."""

from __future__ import annotations

import contextlib
import math
import time
from collections.abc import Callable

from aloft.exceptions import MapError

from .backend import Backend, JobState, Timing
from .ledger import Ledger
from .survey import Survey
from .worker import Worker

# The first items get this long to arrive, so that one submission can launch all the workers.
_GATHER_SECONDS = 0.05
# With no worker at work, a map survives this long without an answer from aloft's server.
_OUTAGE_SECONDS = 300.0


class Fleet:
    """The workers of one map. Only the thread that hands out items uses it."""

    def __init__(
        self,
        backend: Backend,
        ledger: Ledger,
        timing: Timing,
        size: int,
        processes: int,
        wake: Callable[[], None],
        note: Callable[[str], None],
    ) -> None:
        self.workers: list[Worker] = []
        self._backend, self._ledger, self._timing, self._wake, self._note = backend, ledger, timing, wake, note
        self._size, self._processes = size, processes
        self._to_cancel: list[int] = []
        self._survey: Survey | None = None
        self._pause = timing.least_pause
        self._outage_began: float | None = None
        self._next_survey = time.monotonic() + _GATHER_SECONDS
        self._last_left = 0.0
        self._unused_jobs = 0
        self._has_launched = self._has_worked = self._may_have_strays = False

    def tend(self, parts: list[bytes]) -> None:
        """Takes whatever steps are due, and raises if the map cannot go on."""
        self._has_worked = self._has_worked or any(worker.has_been_ready for worker in self.workers)
        if self._survey and self._survey.done.is_set():
            survey, self._survey = self._survey, None
            self._take_in(survey)
        now, demand = time.monotonic(), self._ledger.demand()
        idle = self._timing.idle_at_end if self._ledger.ended else self._timing.idle
        for worker in list(self.workers):
            worker.keep_connected(self._backend, parts)
            if worker.held or demand:
                worker.last_needed = now
            if not worker.held and (worker.is_draining or now - worker.last_needed > idle):
                worker.dismiss()
            if worker.failure:
                self._drop(worker)
                self._shrink(worker.failure, is_decisive=True)
            elif worker.has_left():
                self._drop(worker)
            elif worker.is_unreachable():
                self._note(f"Job {worker.job.id} cannot be reached, so its items go to other workers. {worker.complaint}".strip())
                self._drop(worker)
        if self._survey is None and now >= self._next_survey:
            missing = max(0, min(self._size, math.ceil(demand / self._processes)) - len(self.workers))
            watch = [worker.job.id for worker in self.workers]
            if missing or watch or self._to_cancel:
                self._survey = Survey(self._backend, cancel=self._to_cancel, launch=missing, watch=watch, on_done=self._wake)
                self._to_cancel = []

    def _absorb(self, survey: Survey) -> None:
        self._to_cancel += survey.to_cancel
        self._may_have_strays = self._may_have_strays or survey.to_launch > 0
        self.workers += [Worker(job_id, self._ledger, self._timing) for job_id in survey.launched]

    def _take_in(self, survey: Survey) -> None:
        now = time.monotonic()
        self._absorb(survey)
        if survey.launched and not self._has_launched:
            self._has_launched = True
            first, last = survey.launched[0], survey.launched[-1]
            which = f"The worker is job {first}" if first == last else f"The workers are jobs {first} to {last}"
            self._note(f"{which}. `aloft jobs logs {first}` shows what the function prints.")
        self._pause = min(self._pause * 1.2, self._timing.most_pause)
        self._outage_began = (self._outage_began or now) if survey.error and not self.working() else None
        if survey.error and (not self._has_launched or now - (self._outage_began or now) > _OUTAGE_SECONDS):
            raise survey.error
        states = {job.id: job for job in survey.states}
        for worker in [worker for worker in self.workers if not worker.is_dismissed]:
            if states.get(worker.job.id, worker.job) != worker.job:
                self._follow(worker, states[worker.job.id])
        if survey.error:
            self._pause = self._timing.most_pause
        self._next_survey = now + self._pause
        self._give_way(survey.others_waiting)

    def _follow(self, worker: Worker, job: JobState) -> None:
        if job.status != worker.job.status:
            self._pause = self._timing.least_pause
        if worker.update(job) and not job.status.startswith("CANCEL"):
            self._note(f"The worker in job {job.id} was lost. Its items will run again.")
        if not job.has_ended:
            return
        self._drop(worker)
        failure = MapError(f"job {job.id} ended as {job.status}" + (f": {job.details}" if job.details else ""))
        if job.status.startswith("CANCEL"):
            self._shrink(MapError(f"job {job.id} was cancelled"), is_decisive=False)
        elif worker.has_been_ready:
            self._unused_jobs = 0
        elif job.status != "SUCCEEDED":
            self._shrink(failure, is_decisive=job.status == "FAILED_SETUP")
        else:  # It gave up on its client. A laptop's sleep explains that once, but not again and again.
            self._unused_jobs += 1
            if self._unused_jobs > self._size:
                self._shrink(MapError(f"job {job.id} ran, but could not be reached: {worker.complaint}"), is_decisive=False)

    def _shrink(self, failure: MapError, *, is_decisive: bool) -> None:
        """Goes on with one worker fewer. A decisive failure is one that the other workers will meet too, unless one has got past it."""
        self._size -= 1
        if self._size <= 0 or (is_decisive and not self._has_worked):
            raise failure
        self._note(f"Going on with one worker fewer: {failure}")

    def _give_way(self, others_waiting: int) -> None:
        """Frees a pool's workers for the jobs that wait. Their successors queue behind those."""
        if time.monotonic() - self._last_left < self._timing.most_pause:  # The job that it made room for may be about to start.
            return
        leaving = sum(worker.is_draining for worker in self.workers)
        due = [worker for worker in self.workers if worker.has_had_its_turn() and not worker.is_draining]
        for worker in due[: max(0, others_waiting - leaving)]:
            worker.is_draining = True

    def _drop(self, worker: Worker) -> None:
        worker.give_up()
        self.workers.remove(worker)
        self._last_left = time.monotonic()
        if not worker.has_said_bye and not worker.job.has_ended:
            self._to_cancel.append(worker.job.id)

    def working(self) -> int:
        """Counts the workers that take items."""
        return sum(worker.processes > 0 for worker in self.workers)

    def waiting_reason(self) -> str:
        """Says why no worker is at work though items wait, or is empty."""
        if self.working() or not (self.workers or self._ledger.demand()):
            return ""
        if any(worker.job.cluster for worker in self.workers):
            return "setting up"
        return next((worker.job.details.partition("\n")[0] for worker in self.workers if worker.job.details), "starting")

    def close(self) -> None:
        """Cancels the jobs that have not agreed to end."""
        if self._survey:  # What it is launching at this moment has no ID yet, so the backend finds it by name.
            self._absorb(self._survey)
        for worker in list(self.workers):
            self._drop(worker)
        is_clean = False
        with contextlib.suppress(Exception):  # The backend then tries again, in a process that outlives this one.
            if self._to_cancel:
                self._backend.cancel(self._to_cancel)
            is_clean = not self._may_have_strays
        self._backend.close(is_clean=is_clean)
