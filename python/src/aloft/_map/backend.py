"""What a map needs of aloft's managed jobs, and how long it waits for things."""

from __future__ import annotations

from typing import NamedTuple, Protocol


class Timing(NamedTuple):
    """Times in seconds."""

    # A worker ends its job when its client has been silent for this long.
    patience: float = 120
    # The client dials again when a worker has been silent for this long, and gives the worker up after this long without a connection.
    silence: float = 30
    unreachable: float = 90
    # A worker that has had nothing to do for this long is let go. The second applies once all the items have been read.
    idle: float = 300
    idle_at_end: float = 10
    # A worker keeps its place in a pool for at least this long, though other jobs wait.
    turn: float = 30
    # The pause between two looks at the jobs grows from the first to the second, while nothing changes.
    least_pause: float = 0.1
    most_pause: float = 2


class JobState(NamedTuple):
    """A worker's job, as aloft has it."""

    id: int
    status: str
    attempt: int = 0
    # Cluster is empty unless the attempt is running.
    cluster: str = ""
    # Details says why it waits, or why it has ended.
    details: str = ""

    @property
    def has_ended(self) -> bool:
        """Whether it will run no more."""
        return self.status.startswith(("SUCCEEDED", "FAILED", "CANCEL"))


class Backend(Protocol):
    """The jobs of one map. Except for attach_command, its methods may be slow."""

    def launch(self, count: int) -> list[int]:
        """Submits jobs that run a supervisor, and returns their IDs."""

    def watch(self, ids: list[int]) -> tuple[list[JobState], int]:
        """Describes jobs, and counts the other jobs that wait for their pool."""

    def log_tail(self, job_id: int) -> str:
        """Returns the last lines of a job's output."""

    def cancel(self, ids: list[int]) -> None:
        """Cancels jobs."""

    def attach_command(self, job: JobState) -> list[str]:
        """Returns the command that connects to a running job's supervisor, once that listens."""

    def close(self, *, is_clean: bool) -> None:
        """Ends the map. Unless it is clean, jobs may be left, and are cancelled."""
