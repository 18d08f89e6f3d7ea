"""One map from start to end: a thread that reads items, a thread that hands them out, and the generator that yields results."""

from __future__ import annotations

import atexit
import contextlib
import contextvars
import os
import pickle
import socket
import threading
import time
from collections.abc import Generator, Iterator
from typing import Any, NamedTuple

from aloft.exceptions import UnsendableError

from .backend import Backend, Timing
from .fleet import Fleet
from .ledger import Ledger
from .node import frames, pickles
from .program import Program
from .progress import Display, Figures

_TICK_SECONDS = 0.05
# After this long the caller goes on, and the workers are let go behind its back.
_CLOSE_SECONDS = 30.0


class Settings(NamedTuple):
    """What the caller has chosen, apart from the workers' task."""

    workers: int
    processes: int
    retries: int
    return_exceptions: bool
    # Total is the number of items, if that is known.
    total: int | None = None
    timing: Timing = Timing()


class Run:
    """Moves items to workers, whether or not the caller is asking for a result."""

    def __init__(self, program: Program, backend: Backend, settings: Settings, display: Display) -> None:
        self._program, self._settings, self._display = program, settings, display
        self._ledger = Ledger(
            processes=settings.workers * settings.processes,
            retries=settings.retries,
            stop_at_failure=not settings.return_exceptions,
            patience=settings.timing.idle,
        )
        self._fleet = Fleet(backend, self._ledger, settings.timing, settings.workers, settings.processes, self._wake, display.note)
        self._alarm, self._bell = socket.socketpair()
        self._bell.setblocking(False)
        self._is_rung = self._is_closed = self._has_read_all = False
        self._pid = os.getpid()
        self._dispatcher = threading.Thread(target=self._dispatch, name="aloft.map", daemon=True)

    def results(self, items: Iterator[object]) -> Generator[Any, None, None]:
        """Yields the results in order. The workers are let go however it ends."""
        self._dispatcher.start()
        try:
            atexit.register(self._close)
            threading.Thread(target=contextvars.copy_context().run, args=(self._read, items), name="aloft.map items", daemon=True).start()
            index = 0
            while (outcome := self._ledger.next_outcome()) is not None:
                self._wake()
                result, error = _unpickle(index, outcome) if isinstance(outcome, bytes) else (None, outcome)
                if error is not None and not self._settings.return_exceptions:
                    raise error
                yield result if error is None else error
                index += 1
        finally:
            self._close()

    def _close(self) -> None:
        if os.getpid() != self._pid or self._is_closed:  # A forked child has copies of the objects, but the map is its parent's.
            return
        self._is_closed = True
        atexit.unregister(self._close)
        self._ledger.abort(RuntimeError("aloft.map has been closed"))
        self._wake()
        if not threading.current_thread().name.startswith("aloft.map"):  # The garbage collector may run on the map's own threads.
            self._dispatcher.join(_CLOSE_SECONDS)

    def _wake(self) -> None:
        if not self._is_rung:
            self._is_rung = True
            with contextlib.suppress(OSError):  # The dispatcher has ended.
                self._bell.send(b"!")

    def _read(self, items: Iterator[object]) -> None:
        try:
            while self._ledger.await_room():
                item = next(items)
                try:
                    self._ledger.add(self._program.pickle_item(self._ledger.read, item))
                except UnsendableError as error:
                    self._ledger.add(error)
                self._wake()
        except StopIteration:
            self._has_read_all = True
            self._ledger.end()
        except BaseException as error:
            self._ledger.end(error)
        self._wake()

    def _dispatch(self) -> None:
        with contextlib.ExitStack() as stack:
            stack.enter_context(self._alarm)
            stack.enter_context(self._bell)
            stack.callback(lambda: self._display.close(self._figures()))
            stack.callback(self._fleet.close)
            try:
                while not self._ledger.is_finished():
                    self._fleet.tend(self._program.parts)
                    self._hand_out()
                    if self._display.is_due():
                        self._display.show(self._figures())
                    self._listen()
            except BaseException as error:
                self._ledger.abort(error)
            for worker in self._fleet.workers:
                worker.dismiss()
            while not all(worker.has_left() for worker in self._fleet.workers):
                self._listen()

    def _hand_out(self) -> None:
        """Gives out items in turn: first to the processes that are free, and only then ahead of time."""
        workers, parts = self._fleet.workers, self._program.parts
        for is_ahead in False, True:
            hungry = workers
            while hungry:
                hungry = [worker for worker in hungry if worker.feed(worker.processes + is_ahead * worker.pace.ahead, parts)]
        self._ledger.set_appetite(sum(worker.processes + worker.pace.ahead for worker in workers))

    def _listen(self) -> None:
        links = [(worker, worker.link) for worker in self._fleet.workers if worker.link]
        for _, link in links:
            link.channel.flush()
        began = time.monotonic()
        readable = frames.wait([link.channel for _, link in links], self._alarm, _TICK_SECONDS)
        if self._alarm.fileno() in readable:
            self._alarm.recv(4096)
            self._is_rung = False
        for worker, link in links:
            if link.channel.socket.fileno() in readable:
                worker.listen(link)
            else:
                worker.note_silence(link, began)

    def _figures(self) -> Figures:
        ledger, fleet = self._ledger, self._fleet
        total = self._settings.total
        if total is None and self._has_read_all:
            total = ledger.read
        return Figures(ledger.done, total, ledger.failed, ledger.retried, fleet.working(), len(fleet.workers), fleet.waiting_reason())


def _unpickle(index: int, data: bytes) -> tuple[object, Exception | None]:
    try:
        return pickles.loads(data), None
    except Exception as cause:
        error = pickle.UnpicklingError(
            f"the result of item {index} cannot be read here ({cause}); install the libraries that the workers have"
        )
        error.__cause__ = cause
        return None, error
