"""Prints logs and progress."""

from __future__ import annotations

import codecs
import contextlib
import contextvars
import sys
from collections.abc import Generator, Iterator
from typing import Any, Protocol

from aloft import _gateway, exceptions

is_silent: contextvars.ContextVar[bool] = contextvars.ContextVar("is_silent", default=False)

_PREFIXES = {"started": "", "progress": "  ", "finished": "Done: ", "failed": "Failed: ", "note": "", "warning": "Warning: "}


class Writer(Protocol):
    """A text stream."""

    def write(self, text: str, /) -> object: ...


def write(stream: Writer | None, text: str) -> None:
    stream = sys.stdout if stream is None else stream
    try:
        stream.write(text)
    except UnicodeEncodeError as error:
        stream.write(text.encode(error.encoding, "replace").decode(error.encoding))
    if hasattr(stream, "flush"):
        stream.flush()


class Progress:
    """Prints a line for each event that says something new."""

    def __init__(self, stream: Writer | None) -> None:
        self._stream = stream
        self._last = ""

    def __call__(self, event: _gateway.Event) -> None:
        text = "".join(char if char.isprintable() or char == "\n" else " " for char in event["text"])
        line = _PREFIXES.get(event["kind"], "") + text + "\n"
        if text and line != self._last and (self._stream is not None or not is_silent.get()):
            self._last = line
            write(self._stream, line)


def log_text(operation: str, request: _gateway.Json) -> Generator[str, None, Any]:
    """Yields a log as text, and returns the operation's result."""
    decoder = codecs.getincrementaldecoder("utf-8")("replace")
    with contextlib.closing(_gateway.stream(operation, request)) as chunks:
        while True:
            try:
                text = decoder.decode(next(chunks))
            except StopIteration as end:
                if text := decoder.decode(b"", final=True):
                    yield text
                return end.value
            if text:
                yield text


def print_log(operation: str, request: _gateway.Json, stream: Writer | None) -> Any:
    """Prints a log, and returns the operation's result. That is None if there is no such job."""
    with contextlib.closing(log_text(operation, request)) as pieces:
        try:
            while True:
                write(stream, next(pieces))
        except StopIteration as end:
            return end.value
        except exceptions.NotFoundError as error:
            if error.code != "no_such_job":
                raise
            write(stream, f"{error}\n")
            return None


def iterate_log(operation: str, request: _gateway.Json) -> Iterator[str | None]:
    """Yields a log as text, and then None, as SkyPilot does."""
    yield from log_text(operation, request)
    yield None
