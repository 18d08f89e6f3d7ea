"""Calls the gateway: the aloft program, run as a child, which does for the SDK what it does for a command.

A gateway has the folder and the environment that the program had when it was started. If either changes, the next call starts another,
and the old one ends with its last call. A gateway also ends when its input closes, so it never outlives the program.
"""

from __future__ import annotations

import atexit
import binascii
import contextlib
import contextvars
import datetime
import enum
import json
import os
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Mapping
from typing import TYPE_CHECKING, Any, TypedDict

from aloft import _binary, exceptions

if TYPE_CHECKING:
    import http.client
    import subprocess

Json = dict[str, Any]

_START_SECONDS = 60
_MAX_IDLE_CONNECTIONS = 16

# These have the effect of --workspace and --config on the calls of one thread or coroutine.
workspace: contextvars.ContextVar[str | None] = contextvars.ContextVar("workspace", default=None)
config: contextvars.ContextVar[Json | None] = contextvars.ContextVar("config", default=None)


class Event(TypedDict, total=False):
    """One report of progress. Its kind is started, progress, finished, failed, note or warning."""

    time: str
    kind: str
    text: str
    done: int
    total: int


def log_event(event: Event) -> None:
    """Passes an event to the logger `aloft`, which unless it is configured shows only warnings."""
    import logging

    if event["text"]:
        logging.getLogger("aloft").log(logging.WARNING if event["kind"] == "warning" else logging.INFO, "%s", event["text"])


def call(operation: str, request: Json | None = None, on_event: Callable[[Event], None] = log_event) -> Any:
    """Returns an operation's result, or raises its error."""
    chunks = stream(operation, request, on_event)
    while True:
        try:
            next(chunks)
        except StopIteration as end:
            return end.value


def stream(operation: str, request: Json | None = None, on_event: Callable[[Event], None] = log_event) -> Generator[bytes, None, Any]:
    """Yields an operation's output, and then returns its result or raises its error."""
    body = {"request": request or {}, "workspace": workspace.get()}
    overrides = config.get()
    frame: Json = {}
    with _exchange(operation, encode({**body, "config": overrides} if overrides else body).encode()) as frames:
        for frame in frames:
            if "event" in frame:
                on_event(frame["event"])
            elif "output" in frame:
                yield binascii.a2b_base64(frame["output"])
        if "error" not in frame and "result" not in frame:
            raise _lost("its reply was cut short")
    if "error" in frame:
        raise exceptions.from_reply(frame["error"])
    return frame["result"]


def encode(value: object) -> str:
    """Writes JSON, in which paths and enums are their text."""
    return json.dumps(value, ensure_ascii=False, allow_nan=False, default=_plain)


def _plain(value: object) -> object:
    if isinstance(value, enum.Enum):
        return value.value
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, (set, frozenset)):  # YAML writes a set as a map with no values
        return dict.fromkeys(sorted(value))
    if isinstance(value, datetime.datetime):  # one with no zone is in this machine's
        return (value if value.tzinfo else value.astimezone()).isoformat(timespec="seconds")
    if isinstance(value, datetime.timedelta):
        return f"{value.total_seconds():.3f}s"
    if hasattr(value, "__index__"):  # such as NumPy's integers
        return value.__index__()
    raise ValueError(f"aloft takes text, numbers, lists and dicts, and not a {type(value).__name__}")


class Interrupter:
    """Ends, from another thread, the calls that are made while it is the current one."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._connection: http.client.HTTPConnection | None = None
        self.fired = False

    def interrupt(self) -> None:
        import socket

        with self._lock, contextlib.suppress(OSError):
            self.fired = True
            if self._connection and self._connection.sock:
                self._connection.sock.shutdown(socket.SHUT_RDWR)

    def watch(self, connection: http.client.HTTPConnection | None) -> None:
        with self._lock:
            if self.fired and connection:
                raise InterruptedError
            self._connection = connection


interrupter: contextvars.ContextVar[Interrupter | None] = contextvars.ContextVar("interrupter", default=None)


@contextlib.contextmanager
def _exchange(operation: str, body: bytes) -> Iterator[Iterator[Json]]:
    gateway, connection = _gateways.acquire()
    watcher = interrupter.get()
    finished = False
    try:
        if watcher:
            watcher.watch(connection)
        yield _frames(connection, operation, body)
        finished = True
    finally:
        if watcher:
            watcher.watch(None)
        _gateways.release(gateway, connection, reusable=finished and not (watcher and watcher.fired))


def _frames(connection: http.client.HTTPConnection, operation: str, body: bytes) -> Iterator[Json]:
    import http.client

    try:
        with contextlib.suppress(BrokenPipeError):  # the reply says that the body is too large
            connection.request("POST", "/" + operation, body, {"Content-Type": "application/json"})
        with connection.getresponse() as response:
            if response.status != http.client.OK:
                raise _lost(f"it has no operation {operation}, and so is of another version than this package")
            for line in response:
                yield json.loads(line)
    except (ConnectionError, http.client.HTTPException, json.JSONDecodeError) as error:
        raise _lost(str(error)) from error


def _lost(why: str) -> exceptions.ApiServerConnectionError:
    return exceptions.ApiServerConnectionError(f"the aloft program that serves this one did not answer: {why}")


def _surroundings() -> tuple[str | None, dict[str, str]]:
    try:
        return os.getcwd(), dict(os.environ)
    except FileNotFoundError:  # the folder has been removed
        return None, dict(os.environ)


class _Gateway:
    def __init__(self, folder: str | None, variables: dict[str, str]) -> None:
        import selectors
        import subprocess

        self.surroundings = (folder, variables)
        self.idle: list[http.client.HTTPConnection] = []
        self.busy: set[http.client.HTTPConnection] = set()
        program = os.path.basename(sys.argv[0]) if sys.argv and sys.argv[0][:1] not in ("", "-") else "python"
        try:
            # In a session of its own, it does not get the Ctrl-C that the program may want to survive.
            self.process: subprocess.Popen[bytes] = subprocess.Popen(
                [_binary.find(), "sdk-gateway", "--", program],
                bufsize=0,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                cwd=folder,
                env={"ALOFT_PYTHON": sys.executable, **variables},  # which runs an admin policy
                start_new_session=True,
            )
        except OSError as error:
            raise _lost(str(error)) from error
        assert self.process.stdout
        with self.process.stdout as output, selectors.DefaultSelector() as selector:
            selector.register(output, selectors.EVENT_READ)
            self.socket = output.read(4096).rstrip(b"\n") if selector.select(_START_SECONDS) else b""
        if not self.socket:
            self.process.kill()
            self.close()
            raise _lost(f"it did not start (exit code {self.process.wait()}); its error stream says why")

    def serves(self, surroundings: tuple[str | None, dict[str, str]]) -> bool:
        return self.surroundings == surroundings and self.process.poll() is None and os.path.exists(self.socket)

    def reap(self) -> bool:
        """Reports whether it has ended, and if it was killed removes its socket."""
        code = self.process.poll()
        if code:
            with contextlib.suppress(OSError):
                os.unlink(self.socket)
                os.rmdir(os.path.dirname(self.socket))
        return code is not None

    def connect(self) -> http.client.HTTPConnection:
        import http.client
        import socket

        # A call may last for days, and the gateway bounds its own waits, so the program's default timeout must not apply.
        connection = http.client.HTTPConnection("aloft")
        connection.auto_open = False
        connection.sock = socket.socket(socket.AF_UNIX)
        connection.sock.settimeout(None)
        try:
            connection.sock.connect(self.socket)
        except OSError as error:
            connection.close()
            raise _lost(str(error)) from error
        return connection

    def close(self) -> None:
        while self.idle:
            self.idle.pop().close()
        assert self.process.stdin
        self.process.stdin.close()


class _Gateways:
    """The gateway that takes new calls, and those before it that have yet to end."""

    def __init__(self) -> None:
        # The garbage collector can close a stream, and so release its connection, while this thread holds the lock.
        self._lock = threading.RLock()
        self._current: _Gateway | None = None
        self._started: list[_Gateway] = []

    def acquire(self) -> tuple[_Gateway, http.client.HTTPConnection]:
        surroundings = _surroundings()
        with self._lock:
            if not self._current or not self._current.serves(surroundings):
                previous, self._current = self._current, None
                if previous and not previous.busy:
                    previous.close()
                self._started = [gateway for gateway in self._started if not gateway.reap()]
                self._current = _Gateway(*surroundings)
                self._started.append(self._current)
            gateway = self._current
            connection = gateway.idle.pop() if gateway.idle else gateway.connect()
            gateway.busy.add(connection)
            return gateway, connection

    def release(self, gateway: _Gateway, connection: http.client.HTTPConnection, *, reusable: bool) -> None:
        with self._lock:
            gateway.busy.discard(connection)
            if reusable and connection.sock and gateway is self._current and len(gateway.idle) < _MAX_IDLE_CONNECTIONS:
                gateway.idle.append(connection)
            else:
                connection.close()
            if gateway is not self._current and not gateway.busy:
                gateway.close()

    def before_fork(self) -> None:
        """Waits for a gateway that another thread is starting, whose pipes the child would otherwise keep open."""
        self._lock.acquire()

    def after_fork_in_parent(self) -> None:
        self._lock.release()

    def after_fork_in_child(self) -> None:
        """Lets go of the parent's gateways."""
        self._lock = threading.RLock()
        started, self._started, self._current = self._started, [], None
        for gateway in started:
            gateway.close()
            gateway.process.poll()  # which learns that it is no child of this process

    def close(self) -> None:
        with self._lock:
            started, self._started, self._current = self._started, [], None
        for gateway in started:
            import subprocess

            gateway.close()
            with contextlib.suppress(subprocess.TimeoutExpired):
                gateway.process.wait(timeout=1)


_gateways = _Gateways()
os.register_at_fork(
    before=_gateways.before_fork, after_in_parent=_gateways.after_fork_in_parent, after_in_child=_gateways.after_fork_in_child
)
atexit.register(_gateways.close)
