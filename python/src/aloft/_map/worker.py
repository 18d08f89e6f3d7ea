"""One worker as the client sees it: its job, its connection, and the items that it holds."""

from __future__ import annotations

import json
import time

from aloft.exceptions import MapError, WorkerCrashedError

from . import errors
from .backend import Backend, JobState, Timing
from .ledger import Ledger
from .link import Link
from .node.frames import Frame, Kind

# A worker gets the items that it should need in this many seconds ahead of time, to hide the network's delay.
_AHEAD_SECONDS = 0.5
_MAX_AHEAD = 256
_MAX_AHEAD_BYTES = 16 << 20
_MAX_LOST_LOADS = 3
_FAREWELL_SECONDS = 5.0


class Pace:
    """Learns how many items a worker should hold, beyond those that it runs."""

    def __init__(self) -> None:
        self.ahead = 0
        self._seconds = self._bytes = 0.0

    def record(self, seconds: float, size: int, processes: int) -> None:
        """Notes a finished item. A slow or large one counts at once, and a quick one only gradually."""
        self._seconds = max(seconds, 0.8 * self._seconds, 1e-6)
        self._bytes = max(size, 0.8 * self._bytes, 1)
        self.ahead = int(min(self.ahead + 1, processes * _AHEAD_SECONDS / self._seconds, _MAX_AHEAD_BYTES / self._bytes, _MAX_AHEAD))


class Worker:
    """Follows one job through its attempts."""

    def __init__(self, job_id: int, ledger: Ledger, timing: Timing) -> None:
        self.job = JobState(job_id, "PENDING")
        self.link: Link | None = None
        # Held maps the indexes of its items to their sizes.
        self.held: dict[int, int] = {}
        # Processes counts those that are ready for items.
        self.processes = 0
        self.pace = Pace()
        self.has_been_ready = self.has_said_bye = False
        # Draining means that it gets no more items, and leaves when it has none.
        self.is_draining = False
        self.failure: MapError | None = None
        self.complaint = ""
        self.last_needed = time.monotonic()
        self._ledger, self._timing = ledger, timing
        self._suspect: int | None = None
        self._parts_sent = self._lost_loads = self._failed_dials = 0
        self._next_dial = 0.0
        self._is_greeted = False
        # These are of the present attempt.
        self._greeted_at: float | None = None
        self._ready_at: float | None = None
        self._cut_off_at: float | None = None
        self._dismissed_at: float | None = None

    def update(self, job: JobState) -> bool:
        """Takes the latest state of its job, and reports whether an attempt that had been reached is over."""
        is_over = (job.attempt, job.cluster) != (self.job.attempt, self.job.cluster)
        was_reached = self._greeted_at is not None
        if is_over:
            self._lost_loads += was_reached and self._ready_at is None
            self.give_up()
            self._greeted_at = self._ready_at = self._cut_off_at = None
            self._next_dial, self._failed_dials, self.pace = 0, 0, Pace()
        if self._lost_loads >= _MAX_LOST_LOADS:
            self.failure = MapError(f"job {job.id} lost {self._lost_loads} machines while it loaded the function; it may need more memory")
        self.job = job
        return is_over and was_reached

    def give_up(self) -> None:
        """Disconnects, and has its items run elsewhere."""
        self._disconnect()
        self._lose_all_but([])

    def _lose_all_but(self, kept: list[int]) -> None:
        for index in self.held.keys() - kept:
            del self.held[index]
            self._ledger.lose(index, self.job.id)

    def _disconnect(self) -> None:
        if self.link is None:
            return
        self.complaint = self.link.close() or self.complaint
        if self._is_greeted:
            self._cut_off_at = time.monotonic()
        self._next_dial = time.monotonic() + min(self._timing.least_pause * 2 ** min(self._failed_dials, 10), self._timing.most_pause)
        self._failed_dials += 1
        self.link, self.processes, self._is_greeted = None, 0, False

    def keep_connected(self, backend: Backend, parts: list[bytes]) -> None:
        """Dials if need be, and sends the code that the worker lacks."""
        if self.link is None and self.job.cluster and time.monotonic() >= self._next_dial and not self.is_dismissed:
            self.link = Link(backend.attach_command(self.job))
        if self.link and self._is_greeted:
            self.link.channel.ping()
            self._send_code(self.link, parts)

    def _send_code(self, link: Link, parts: list[bytes]) -> None:
        while self._parts_sent < len(parts):
            link.channel.send(Frame(Kind.CODE, body=parts[self._parts_sent]))
            self._parts_sent += 1

    def is_unreachable(self) -> bool:
        """Reports whether it has been cut off for too long, though aloft has not declared it lost."""
        return self._cut_off_at is not None and time.monotonic() - self._cut_off_at > self._timing.unreachable

    def has_had_its_turn(self) -> bool:
        """Reports whether it has worked for long enough that loading the function again would cost a tenth at most."""
        if self._greeted_at is None or self._ready_at is None:
            return False
        return time.monotonic() - self._ready_at > max(self._timing.turn, 10 * (self._ready_at - self._greeted_at))

    def feed(self, limit: int, parts: list[bytes]) -> bool:
        """Sends it an item if it holds fewer than the limit, and reports whether it did."""
        if not self.link or not self.processes or self.is_draining or len(self.held) >= limit or self._suspect in self.held:
            return False
        item = self._ledger.take(alone=not self.held)
        if item is None:
            return False
        if item.is_suspect:
            self._suspect = item.index
        self._send_code(self.link, parts)
        self.link.channel.send(Frame(Kind.ITEM, item.index, item.data))
        self.held[item.index] = len(item.data)
        if len(item.data) > _MAX_AHEAD_BYTES:
            self.pace.ahead = 0
        return True

    def note_silence(self, link: Link, until: float) -> None:
        """Disconnects if nothing had arrived for too long by some moment. The present would not do: this program may have been paused."""
        if until - link.channel.last_heard > self._timing.silence:
            self._disconnect()

    def listen(self, link: Link) -> None:
        """Acts on what has arrived."""
        try:
            frames = link.channel.receive()
        except EOFError:
            self._disconnect()
            return
        for frame in frames:
            if frame.kind == Kind.HELLO:
                self._is_greeted, self._parts_sent, self._failed_dials, self._cut_off_at, self.complaint = True, frame.number, 0, None, ""
                self._greeted_at = self._greeted_at or time.monotonic()
                self._lose_all_but(json.loads(frame.body))
            elif frame.kind == Kind.READY:
                self.processes = frame.number
                if self.processes:
                    self.has_been_ready, self._ready_at = True, self._ready_at or time.monotonic()
            elif frame.kind == Kind.UNLOADABLE:
                self.failure = errors.load_failure(frame.body, self.job.id)
            elif frame.kind == Kind.BYE:
                self.has_said_bye = True
            elif frame.kind != Kind.PING and frame.number in self.held:
                self._settle(frame, self.held.pop(frame.number))

    def _settle(self, frame: Frame, item_size: int) -> None:
        index, job_id = frame.number, self.job.id
        if frame.kind == Kind.RETURNED:
            self.pace.ahead = 0
            self._ledger.put_back(index)
        elif frame.kind == Kind.CRASHED:
            problem = f"item {index} ended its process, which {frame.body.decode()}; `aloft jobs logs {job_id}` has its output"
            self._ledger.fail(index, WorkerCrashedError(problem))
        else:
            self.pace.record(frame.seconds, item_size + len(frame.body), self.processes)
            if frame.kind == Kind.RESULT:
                self._ledger.succeed(index, frame.body)
            else:
                self._ledger.fail(index, errors.remote_exception(frame.body, f"item {index}, in job {job_id}"))

    def dismiss(self) -> None:
        """Asks it to end its job, which then counts as a success."""
        if self.is_dismissed:
            return
        self.is_draining, self._dismissed_at = True, time.monotonic()
        if self.link and self._is_greeted:
            self.link.channel.send(Frame(Kind.STOP))

    @property
    def is_dismissed(self) -> bool:
        """Whether it has been asked to end its job."""
        return self._dismissed_at is not None

    def has_left(self) -> bool:
        """Reports whether it has been dismissed, and there is no more answer to wait for."""
        if self._dismissed_at is None:
            return False
        return self.has_said_bye or not self._is_greeted or time.monotonic() - self._dismissed_at > _FAREWELL_SECONDS
