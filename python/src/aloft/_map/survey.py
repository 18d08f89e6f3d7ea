"""One round of calls to aloft. It has a thread of its own, so that a slow server holds up no item."""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable

from .backend import Backend, JobState


class Survey:
    """Cancels some jobs, launches others, and then describes those and the watched ones."""

    def __init__(self, backend: Backend, *, cancel: list[int], launch: int, watch: list[int], on_done: Callable[[], None]) -> None:
        self._backend, self._watch, self._on_done = backend, watch, on_done
        # What is left in these two has not been done, or is not known to have been.
        self.to_cancel, self.to_launch = cancel, launch
        self.launched: list[int] = []
        self.states: list[JobState] = []
        self.others_waiting = 0
        self.error: Exception | None = None
        self.done = threading.Event()
        threading.Thread(target=self._run, name="aloft.map jobs", daemon=True).start()

    def _run(self) -> None:
        try:
            if self.to_cancel:
                self._backend.cancel(self.to_cancel)
                self.to_cancel = []
            if self.to_launch:
                self.launched, self.to_launch = self._backend.launch(self.to_launch), 0
            if self._watch or self.launched:
                states, self.others_waiting = self._backend.watch(self._watch + self.launched)
                self.states = [self._with_output(job) for job in states]
        except Exception as error:
            self.error = error
        self.done.set()
        self._on_done()

    def _with_output(self, job: JobState) -> JobState:
        if job.status in ("FAILED", "FAILED_SETUP"):
            with contextlib.suppress(Exception):  # The failure matters more than its log.
                return job._replace(details=f"{job.details}\n{self._backend.log_tail(job.id)}".strip())
        return job
