"""A worker's main process. It runs none of the user's code, so it outlives a crash and can say which item caused it."""

from __future__ import annotations

import collections
import json
import signal
import socket
import sys
import time

from . import frames, pickles
from .frames import Channel, Frame, Kind
from .process import Process, describe_exit

# An item that has waited this long is behind a slow one, and goes back to the client.
_RETURN_SECONDS = 1.5
_TICK_SECONDS = 0.25
# While more items wait, results gather for this long, since each write wakes every program on the way to the client.
_GATHER_SECONDS = 0.005
_LOAD_ATTEMPTS = 3
# No item starts while this many bytes of results wait to be sent.
_MAX_UNSENT = 32 << 20
_EXIT_SECONDS = 5.0


class Supervisor:
    """Passes the client's items to runners, and their answers back."""

    def __init__(self, archive: str, listener: socket.socket, size: int) -> None:
        self._archive, self._listener, self._size = archive, listener, size
        self._client: Channel | None = None
        self._processes: list[Process] = []
        self._code: list[Frame] = []
        self._waiting: collections.deque[tuple[float, Frame]] = collections.deque()
        # These are the outcomes that came while no client was connected.
        self._kept: list[Frame] = []
        self._failed_loads: collections.Counter[int] = collections.Counter()
        self._is_stopped = False
        self._last_flush = 0.0

    def serve(self, patience: float) -> None:
        """Works until the client says to stop, or has been silent for so many seconds."""
        last_heard = time.monotonic()
        try:
            while not self._is_stopped:
                self._turn()
                last_heard = self._client.last_heard if self._client else last_heard
                if time.monotonic() - last_heard > patience:
                    print(f"The program that called aloft.map has been silent for {patience:g} seconds, so this worker ends.")
                    return
        finally:
            deadline = time.monotonic() + _EXIT_SECONDS
            for process in self._processes:
                process.channel.socket.close()
            for process in self._processes:
                process.end(max(0, deadline - time.monotonic()) if process.is_free else 0)

    def _turn(self) -> None:
        channels = [process.channel for process in self._processes] + ([self._client] if self._client else [])
        for process in self._processes:
            process.channel.flush()
        readable = frames.wait(channels, self._listener, _GATHER_SECONDS if self._client and self._client.unsent else _TICK_SECONDS)
        for process in list(self._processes):
            if process.channel.socket.fileno() in readable:
                self._hear_process(process)
            elif process.has_exited():
                self._replace(process)
        if self._client and self._client.socket.fileno() in readable:
            self._hear_client(self._client)
        if self._listener.fileno() in readable:
            self._accept()
        self._hand_out()
        if self._client:
            self._client.ping()
            now = time.monotonic()
            if not self._waiting or self._client.is_congested or now - self._last_flush > _GATHER_SECONDS:
                self._client.flush()
                self._last_flush = now

    def _accept(self) -> None:
        self._disconnect()
        connection, _ = self._listener.accept()
        connection.setblocking(False)
        self._client = Channel(connection)
        held = [p.item for p in self._processes if p.item is not None] + [frame.number for frame in self._kept]
        self._client.write(frames.GREETING)
        self._client.send(Frame(Kind.HELLO, len(self._code), json.dumps(held).encode()))
        self._report_ready()
        while self._kept:
            self._client.send(self._kept.pop())

    def _disconnect(self) -> None:
        if self._client:
            self._client.socket.close()
        self._client = None
        self._waiting.clear()

    def _report(self, frame: Frame) -> None:
        if self._client:
            self._client.send(frame)
        else:
            self._kept.append(frame)

    def _report_ready(self) -> None:
        if self._client:
            self._client.send(Frame(Kind.READY, sum(process.loaded > 0 for process in self._processes)))

    def _hear_client(self, client: Channel) -> None:
        try:
            received = client.receive()
        except EOFError:
            self._disconnect()
            return
        for frame in received:
            if frame.kind == Kind.ITEM:
                self._waiting.append((time.monotonic(), frame))
            elif frame.kind == Kind.CODE:
                self._code.append(frame)
                if len(self._code) == 1:
                    self._processes = [Process(self._archive, rank, self._size) for rank in range(self._size)]
            elif frame.kind == Kind.STOP:
                self._is_stopped = True
                self._waiting.clear()
                client.send(Frame(Kind.BYE))

    def _hear_process(self, process: Process) -> None:
        try:
            received = process.channel.receive()
        except EOFError:
            self._replace(process)
            return
        for frame in received:
            if frame.kind == Kind.UNLOADABLE:
                self._replace(process, frame)
                return
            if frame.kind == Kind.READY:
                process.loaded += 1
                self._report_ready()
            else:
                process.item = None
                self._failed_loads.pop(process.rank, None)
                self._report(frame)

    def _replace(self, process: Process, unloadable: Frame | None = None) -> None:
        self._processes.remove(process)
        code = process.end(grace=1)
        if code == -signal.SIGTERM:
            time.sleep(0.5)  # If the node is going away, this process's own signal is about to come, and the item is not to blame.
        how = describe_exit(code)
        self._report_ready()
        if process.item is not None:
            print(f"The process {how}, while it ran item {process.item}.", file=sys.stderr)
            self._report(Frame(Kind.CRASHED, process.item, how.encode()))
        else:
            self._failed_loads[process.rank] += 1
        if self._failed_loads[process.rank] < _LOAD_ATTEMPTS:
            self._processes.append(Process(self._archive, process.rank, self._size))
        else:
            self._report(unloadable or Frame(Kind.UNLOADABLE, body=pickles.Raised(f"its process {how}", "").encode()))

    def _hand_out(self) -> None:
        for process in self._processes:
            if process.item is None:
                for frame in self._code[process.sent :]:
                    process.channel.send(frame)
                process.sent = len(self._code)
            if process.is_free and self._waiting and self._client and self._client.unsent < _MAX_UNSENT:
                _, frame = self._waiting.popleft()
                process.item = frame.number
                process.channel.send(frame)
        while self._waiting and time.monotonic() - self._waiting[0][0] > _RETURN_SECONDS:
            self._report(Frame(Kind.RETURNED, self._waiting.popleft()[1].number))
