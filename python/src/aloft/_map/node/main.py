"""The three programs in a worker's archive. The archive lies in a folder that only the node's user can enter."""

from __future__ import annotations

import contextlib
import os
import shlex
import shutil
import signal
import socket
import sys
import threading
from collections.abc import Iterator
from pathlib import Path

# ATTACH is a script in the folder, which joins its input and output to the supervisor. It appears once that listens.
ATTACH = "attach"
_SOCKET = "socket"


def main() -> None:
    """Runs the program that the first argument names."""
    archive, program, *arguments = sys.argv
    folder = Path(archive).parent
    if program == "supervise":
        _supervise(archive, size=int(arguments[0]), patience=float(arguments[1]))
    elif program == "run":
        from . import runner

        runner.main(folder, int(arguments[0]))
    else:
        _relay(folder)


@contextlib.contextmanager
def _inside(folder: Path) -> Iterator[None]:
    """Changes the current folder for a moment, because the path of a socket may have only about 100 bytes."""
    before = os.getcwd()
    os.chdir(folder)
    try:
        yield
    finally:
        os.chdir(before)


def _supervise(archive: str, size: int, patience: float) -> None:
    from .supervisor import Supervisor

    folder = Path(archive).parent
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        with socket.socket(socket.AF_UNIX) as listener:
            with _inside(folder):
                listener.bind(_SOCKET)
            listener.listen()
            draft = folder / "draft"
            draft.write_text(f"exec {shlex.join([sys.executable, '-S', archive, 'relay'])}\n")
            draft.replace(folder / ATTACH)
            Supervisor(archive, listener, size).serve(patience)
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _relay(folder: Path) -> None:
    supervisor = socket.socket(socket.AF_UNIX)
    with _inside(folder):
        supervisor.connect(_SOCKET)

    def pass_input() -> None:
        with contextlib.suppress(OSError):
            _copy(0, supervisor.fileno())
            supervisor.shutdown(socket.SHUT_WR)

    threading.Thread(target=pass_input, daemon=True).start()
    with contextlib.suppress(OSError):
        _copy(supervisor.fileno(), 1)


def _copy(source: int, target: int) -> None:
    while data := memoryview(os.read(source, 256 << 10)):
        while data:
            data = data[os.write(target, data) :]
