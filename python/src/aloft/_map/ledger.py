"""Every item between the user's iterable and the caller: which waits, which has failed how often, and which is next."""

from __future__ import annotations

import dataclasses
import heapq
import threading
import time
from typing import Union

from aloft.exceptions import WorkerCrashedError

# Outcome is a pickled result, or what to raise.
Outcome = Union[bytes, Exception]

# READ_AHEAD bounds the items that have been read and not yet yielded. A map of many processes gets more.
READ_AHEAD = 4096
# MAX_BYTES bounds the items that wait for a worker, and by themselves the results that wait for the caller.
MAX_BYTES = 64 << 20
# A lost machine is seldom an item's fault, so an item may lose this many more of them than it has retries.
EXTRA_LOSSES = 3
# An item that was on this many lost workers gets a worker to itself, so that it takes no other items down.
_SUSPECT_LOSSES = 2


@dataclasses.dataclass
class Item:
    """An item that has no outcome yet."""

    index: int
    data: bytes
    failures: int = 0
    losses: int = 0

    @property
    def is_suspect(self) -> bool:
        """Whether it may be what brings machines down."""
        return self.losses >= _SUSPECT_LOSSES


class Ledger:
    """Is shared by the thread that reads items, the one that hands them out, and the caller's."""

    def __init__(self, *, processes: int, retries: int, stop_at_failure: bool, patience: float) -> None:
        self._retries, self._stop_at_failure, self._patience = retries, stop_at_failure, patience
        self._processes = self._appetite = processes
        self._window = max(READ_AHEAD, 16 * processes)
        self._lock = threading.RLock()
        self._has_room, self._has_outcome = threading.Condition(self._lock), threading.Condition(self._lock)
        self._open: dict[int, Item] = {}
        self._waiting: list[int] = []
        self._suspects: list[int] = []
        self._outcomes: dict[int, Outcome] = {}
        self._waiting_bytes = self._outcome_bytes = self._yielded = 0
        self._last_asked = time.monotonic()
        self._error: BaseException | None = None
        # Ended means that no more items will be read.
        self.ended = False
        self.read = self.done = self.failed = self.retried = 0

    def await_room(self) -> bool:
        """Waits until another item is wanted, and returns False if none will be."""
        with self._lock:
            self._has_room.wait_for(lambda: self.ended or self._wants_item())
            return not self.ended

    def _wants_item(self) -> bool:
        return self.read - self._yielded < self._window and len(self._waiting) < self._appetite and self._waiting_bytes < MAX_BYTES

    def set_appetite(self, items: int) -> None:
        """Says how many items the workers could take at once, which is how many are kept ready."""
        with self._lock:
            self._appetite = max(items, self._processes)
            if self._wants_item():
                self._has_room.notify()

    def add(self, item: Outcome) -> None:
        """Takes the next item as a pickle, or the reason why it has none."""
        with self._lock:
            if self.ended:
                return
            index, self.read = self.read, self.read + 1
            if isinstance(item, bytes):
                self._open[index] = Item(index, item)
                self.put_back(index)
            else:
                self._settle(index, item)

    def end(self, error: BaseException | None = None) -> None:
        """Reads no more items. The caller gets the error after the last outcome."""
        with self._lock:
            self.ended, self._error = True, self._error or error
            self._has_room.notify()
            self._has_outcome.notify()

    def abort(self, error: BaseException | None = None) -> None:
        """Gives up the items that have no outcome. The caller gets the error in place of the first of them."""
        with self._lock:
            if self._open or not self.ended:
                self._error = error
            self._drop_after(-1)

    def _drop_after(self, index: int) -> None:
        self._open = {i: item for i, item in self._open.items() if i <= index}
        self._waiting, self._suspects = (sorted(i for i in heap if i <= index) for heap in (self._waiting, self._suspects))
        self._waiting_bytes = sum(len(self._open[i].data) for i in self._waiting + self._suspects)
        self.end()

    def take(self, *, alone: bool) -> Item | None:
        """Returns the earliest item that should start now. Alone means that it would have its worker to itself."""
        with self._lock:
            heap = self._suspects if alone and self._suspects else self._waiting
            if not heap or self._holds_back(heap[0]):
                return None
            item = self._open[heapq.heappop(heap)]
            self._waiting_bytes -= len(item.data)
            return item

    def _holds_back(self, index: int) -> bool:
        """Reports whether the results of more items would only pile up. The item that the caller needs next always runs."""
        is_neglected = self._yielded in self._outcomes and time.monotonic() - self._last_asked > self._patience
        return index != self._yielded and (self._outcome_bytes >= MAX_BYTES or is_neglected)

    def demand(self) -> int:
        """Returns how many processes could be kept busy, or 0 if no item waits to start."""
        with self._lock:
            if all(self._holds_back(heap[0]) for heap in (self._waiting, self._suspects) if heap):
                return 0
            return self._processes if self._waiting_bytes >= MAX_BYTES and not self.ended else len(self._open)

    def is_finished(self) -> bool:
        """Reports whether the workers have nothing more to do."""
        with self._lock:
            return self.ended and not self._open

    def put_back(self, index: int) -> None:
        """Has an item wait for a worker."""
        with self._lock:
            if item := self._open.get(index):
                heapq.heappush(self._suspects if item.is_suspect else self._waiting, index)
                self._waiting_bytes += len(item.data)

    def succeed(self, index: int, result: bytes) -> None:
        """Records a result."""
        with self._lock:
            if self._open.pop(index, None):
                self._settle(index, result)

    def fail(self, index: int, error: Exception) -> None:
        """Records that an item has raised an exception, or has ended its process."""
        with self._lock:
            if item := self._open.get(index):
                item.failures += 1
                self._retry(item, error if item.failures > self._retries else None)

    def lose(self, index: int, job_id: int) -> None:
        """Records that a worker was lost while it held an item."""
        with self._lock:
            if item := self._open.get(index):
                item.losses += 1
                problem = (
                    f"item {index} was on {item.losses} workers that were lost, the last of them job {job_id}; it may use up their memory"
                )
                self._retry(item, WorkerCrashedError(problem) if item.losses >= self._retries + EXTRA_LOSSES else None)

    def _retry(self, item: Item, final: Exception | None) -> None:
        if final is None:
            self.retried += 1
            self.put_back(item.index)
        else:
            self._settle(self._open.pop(item.index).index, final)

    def _settle(self, index: int, outcome: Outcome) -> None:
        self._outcomes[index] = outcome
        self._outcome_bytes += _size(outcome)
        self.done += 1
        if isinstance(outcome, Exception):
            self.failed += 1
            if self._stop_at_failure:
                self._drop_after(index)
        if index == self._yielded:
            self._has_outcome.notify()

    def next_outcome(self) -> Outcome | None:
        """Waits for the outcome of the next item, and returns None after the last."""
        with self._lock:
            self._has_outcome.wait_for(lambda: self._yielded in self._outcomes or (self.ended and self._yielded not in self._open))
            self._last_asked = time.monotonic()
            outcome = self._outcomes.pop(self._yielded, None)
            if outcome is None:
                if self._error:
                    raise self._error
                return None
            self._yielded += 1
            self._outcome_bytes -= _size(outcome)
            if self._wants_item():
                self._has_room.notify()
            return outcome


def _size(outcome: Outcome) -> int:
    return len(outcome) if isinstance(outcome, bytes) else len(str(outcome.__cause__))
