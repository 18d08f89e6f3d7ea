"""A line at the bottom of a terminal, which steps aside for whatever the program prints."""

from __future__ import annotations

import os
import sys
import threading
from typing import Any, TextIO

_ERASE = "\r\x1b[K"


class StatusLine:
    """Draws on stderr. Until it is closed, it stands in for the standard streams that are terminals."""

    def __init__(self) -> None:
        self._terminal = sys.stderr
        self._lock = threading.RLock()
        self._is_drawn = self._is_mid_line = False
        self._guards = {name: _Guard(self, getattr(sys, name)) for name in ("stdout", "stderr") if _is_terminal(getattr(sys, name))}
        for name, guard in self._guards.items():
            setattr(sys, name, guard)

    @staticmethod
    def is_in_use() -> bool:
        """Reports whether another map has the terminal's last line."""
        return isinstance(sys.stderr, _Guard)

    def draw(self, text: str) -> None:
        """Replaces the line, unless the program is in the middle of one of its own, such as a prompt."""
        columns = os.get_terminal_size(self._terminal.fileno()).columns or 80
        with self._lock:
            if not self._is_mid_line:
                self._terminal.write(f"\r{text[: columns - 1]}\x1b[K")
                self._terminal.flush()
                self._is_drawn = True

    def print(self, text: str) -> None:
        """Prints a line that stays."""
        with self._lock:
            self.write(self._terminal, "\n" * self._is_mid_line + text + "\n")

    def write(self, stream: TextIO, text: str) -> int:
        """Writes to a stream, in the place where the line was."""
        with self._lock:
            if self._is_drawn:
                self._is_drawn = False
                self._terminal.write(_ERASE)
                self._terminal.flush()
            if text:
                self._is_mid_line = not text.endswith("\n")
            return stream.write(text)

    def close(self) -> None:
        """Puts the streams back."""
        for name, guard in self._guards.items():
            if getattr(sys, name) is guard:
                setattr(sys, name, guard.stream)


def _is_terminal(stream: TextIO | None) -> bool:
    return stream is not None and stream.isatty()


class _Guard:
    def __init__(self, line: StatusLine, stream: TextIO) -> None:
        self.stream = stream
        self._line, self._pid = line, os.getpid()

    def write(self, text: str) -> int:
        # A forked child may have the line's lock in a locked state.
        return self._line.write(self.stream, text) if os.getpid() == self._pid else self.stream.write(text)

    def __getattr__(self, name: str) -> Any:
        return getattr(self.stream, name)
