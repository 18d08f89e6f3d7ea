"""The messages between the client, a supervisor and its runners, and the sockets that carry them."""

from __future__ import annotations

import collections
import enum
import select
import socket
import struct
import time
from collections.abc import Iterable
from typing import NamedTuple

# GREETING begins a supervisor's stream. What comes before it is the noise of a shell's start-up files.
GREETING = b"\0aloft map\0"
# MAX_PICKLE bounds one item, one result and one variable.
MAX_PICKLE = 256 << 20
PING_SECONDS = 5.0

_HEADER = struct.Struct("!BQfQ")
_CHUNK = 256 << 10


class Kind(enum.IntEnum):
    """What a frame says. Unless noted, its number is the index of an item."""

    PING = 0
    # The client sends these.
    CODE = 1
    ITEM = 2
    STOP = 3
    # A supervisor sends these.
    HELLO = 4  # The number counts the CODE frames that it has, and the body lists the items that it holds.
    READY = 5  # The number counts the processes that have loaded the function.
    RESULT = 6
    RAISED = 7
    CRASHED = 8
    RETURNED = 9  # The item has not started, and should go to another worker.
    UNLOADABLE = 10
    BYE = 11


class Frame(NamedTuple):
    """One message. Seconds is how long an item took."""

    kind: Kind
    number: int = 0
    body: bytes = b""
    seconds: float = 0.0


class Channel:
    """Carries frames over a socket. It blocks only if the socket does."""

    def __init__(self, sock: socket.socket, *, skip_to: bytes = b"") -> None:
        self.socket = sock
        self.unsent = 0
        # Congested means that the socket did not take all of the last flush.
        self.is_congested = False
        self.last_heard = time.monotonic()
        self._last_ping = 0.0
        self._skip_to = skip_to
        self._buffer = memoryview(bytearray(_CHUNK))
        self._incoming = bytearray()
        self._outgoing: collections.deque[bytearray | memoryview] = collections.deque()

    def send(self, frame: Frame) -> None:
        """Queues a frame for flush."""
        self.write(_HEADER.pack(frame.kind, frame.number, frame.seconds, len(frame.body)))
        self.write(frame.body)

    def write(self, data: bytes) -> None:
        """Queues bytes. Small pieces share a system call, and large ones are not copied."""
        self.unsent += len(data)
        last = self._outgoing[-1] if self._outgoing else None
        if len(data) >= _CHUNK:
            self._outgoing.append(memoryview(data))
        elif isinstance(last, bytearray):
            last += data
        elif data:
            self._outgoing.append(bytearray(data))

    def ping(self) -> None:
        """Queues a sign of life, if one is due."""
        if time.monotonic() - self._last_ping > PING_SECONDS:
            self._last_ping = time.monotonic()
            self.send(Frame(Kind.PING))

    def flush(self) -> None:
        """Sends what the socket will take."""
        while self._outgoing:
            try:
                sent = self.socket.send(self._outgoing[0])
            except OSError:  # The socket is full, or else receive will report that it is closed.
                break
            self.unsent -= sent
            rest = memoryview(self._outgoing.popleft())[sent:]
            if rest:
                self._outgoing.appendleft(rest)
        self.is_congested = self.unsent > 0

    def receive(self) -> list[Frame]:
        """Returns the frames that one read completes, and raises EOFError once the other side has gone."""
        try:
            size = self.socket.recv_into(self._buffer)
        except BlockingIOError:
            return []
        except OSError:
            size = 0
        if not size:
            raise EOFError
        self.last_heard = time.monotonic()
        self._incoming += self._buffer[:size]
        if self._skip_to:
            _, found, rest = self._incoming.partition(self._skip_to)
            if not found:
                del self._incoming[: -len(self._skip_to)]
                return []
            self._incoming, self._skip_to = rest, b""
        return self._parse()

    def _parse(self) -> list[Frame]:
        frames, start = [], 0
        with memoryview(self._incoming) as view:
            while len(view) - start >= _HEADER.size:
                kind, number, seconds, size = _HEADER.unpack_from(view, start)
                end = start + _HEADER.size + size
                if end > len(view):
                    break
                frames.append(Frame(Kind(kind), number, bytes(view[end - size : end]), seconds))
                start = end
        del self._incoming[:start]
        return frames


def wait(channels: Iterable[Channel], other: socket.socket, seconds: float) -> set[int]:
    """Waits until a socket can be read or a congested one written, and returns the descriptors that can be read."""
    poll = select.poll()
    poll.register(other, select.POLLIN)
    for channel in channels:
        poll.register(channel.socket, select.POLLIN | (select.POLLOUT if channel.is_congested else 0))
    return {descriptor for descriptor, events in poll.poll(seconds * 1000) if events != select.POLLOUT}
