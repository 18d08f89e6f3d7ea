"""How values and exceptions cross between two Pythons, whose versions may differ."""

from __future__ import annotations

import contextlib
import io
import json
import pickle
import sys
import traceback
from typing import Any, NamedTuple

from .frames import MAX_PICKLE

PROTOCOL = 5
# MAIN_ALIAS is the name of the client's __main__ on a worker. multiprocessing uses the same one.
MAIN_ALIAS = "__mp_main__"
PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"

_MAX_TEXT = 64 << 10
# Python 3.13 alone pickles paths under a private module.
_MOVED = {MAIN_ALIAS: "__main__", "pathlib._local": "pathlib"}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        return super().find_class(_MOVED.get(module, module), name)


def loads(data: bytes) -> Any:
    """Reads what the other side has pickled."""
    return _Unpickler(io.BytesIO(data)).load()


def check_size(data: bytes) -> bytes:
    """Returns a pickle, unless it is over the limit."""
    if len(data) > MAX_PICKLE:
        raise ValueError(f"it pickles to {len(data) >> 20} MiB, and the limit is {MAX_PICKLE >> 20} MiB; pass it through a bucket instead")
    return data


class Raised(NamedTuple):
    """An exception in transit. Its text is kept apart from its pickle, which the client may be unable to read."""

    summary: str
    traceback: str
    python: str = PYTHON
    pickled: bytes = b""

    @classmethod
    def of(cls, error: BaseException) -> Raised:
        """Describes an exception, without the frames of this package that lead to the user's code."""
        frames = error.__traceback__
        while frames and frames.tb_frame.f_globals.get("__package__") == __package__:
            frames = frames.tb_next
        text = "".join(traceback.format_exception(type(error), error, frames))
        summary = "".join(traceback.format_exception_only(type(error), error))
        return cls(summary[:_MAX_TEXT].strip(), text[-_MAX_TEXT:].rstrip(), pickled=_pickle_exception(error))

    def encode(self) -> bytes:
        """Returns the body of a frame."""
        return json.dumps([self.summary, self.traceback, self.python]).encode() + b"\n" + self.pickled

    @classmethod
    def decode(cls, body: bytes) -> Raised:
        """Reads the body of a frame."""
        text, _, pickled = body.partition(b"\n")
        summary, frames, python = json.loads(text)
        return cls(summary, frames, python, pickled)

    def rebuild(self) -> Exception | None:
        """Returns the exception, if this side has its class. A SystemExit or the like is not the client's to raise."""
        try:
            error = loads(self.pickled)
            if isinstance(error, tuple):
                kind, args, attributes = error
                error = kind.__new__(kind)
                error.args = args
                vars(error).update(attributes)
        except Exception:
            return None
        return error if isinstance(error, Exception) else None


def _pickle_exception(error: BaseException) -> bytes:
    with contextlib.suppress(Exception):
        data = check_size(pickle.dumps(error, PROTOCOL))
        if str(loads(data)) == str(error):
            return data
    # pickle calls the class with the exception's args, which goes wrong for most classes that have an __init__ of their own.
    for args, attributes in (error.args, vars(error)), ((str(error),), {}):
        with contextlib.suppress(Exception):
            return check_size(pickle.dumps((type(error), args, attributes), PROTOCOL))
    return b""
