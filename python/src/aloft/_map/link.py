"""A connection to a worker, through a command that joins its input and output to the worker's supervisor."""

from __future__ import annotations

import socket
import subprocess
import tempfile

from .node.frames import GREETING, Channel


class Link:
    """A command, and the channel through it."""

    def __init__(self, command: list[str]) -> None:
        self._errors = tempfile.TemporaryFile()  # noqa: SIM115
        ours, theirs = socket.socketpair()
        with theirs:
            # In a session of its own it gets no Ctrl-C, which the program may want to survive. It ends when its input does.
            self._process = subprocess.Popen(
                command, stdin=theirs.fileno(), stdout=theirs.fileno(), stderr=self._errors, start_new_session=True
            )
        ours.setblocking(False)
        self.channel = Channel(ours, skip_to=GREETING)

    def close(self) -> str:
        """Ends the command, and returns its last complaint."""
        self.channel.socket.close()
        self._process.kill()
        self._process.wait()
        with self._errors:
            self._errors.seek(max(0, self._errors.seek(0, 2) - 1000))
            return self._errors.read().decode(errors="replace").strip().rpartition("\n")[2]
