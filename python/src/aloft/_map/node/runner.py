"""The process that calls the user's function. Its output is the job's, and its frames have a socket of their own."""

from __future__ import annotations

import contextlib
import faulthandler
import os
import pickle
import socket
import sys
import time
import types
from pathlib import Path
from typing import TYPE_CHECKING

from . import pickles
from .frames import Channel, Frame, Kind
from .loader import Loader

if TYPE_CHECKING:
    import asyncio


class Runner:
    """Loads code and runs items, one at a time."""

    def __init__(self, folder: Path) -> None:
        self._loader = Loader(folder)
        self._loop: asyncio.AbstractEventLoop | None = None

    def answer(self, frame: Frame) -> Frame:
        """Does what a CODE or ITEM frame asks."""
        began = time.monotonic()
        try:
            if frame.kind == Kind.CODE:
                self._loader.load(frame.body)
                return Frame(Kind.READY)
            kind, body = Kind.RESULT, self._call(frame.body)
        except BaseException as error:
            kind = Kind.UNLOADABLE if frame.kind == Kind.CODE else Kind.RAISED
            raised = pickles.Raised.of(error)
            print("The function did not load:" if frame.kind == Kind.CODE else f"Item {frame.number} failed:", file=sys.stderr)
            print(raised.traceback, file=sys.stderr)
            body = raised.encode()
        return Frame(kind, frame.number, body, time.monotonic() - began)

    def _call(self, pickled: bytes) -> bytes:
        try:
            item = pickles.loads(pickled)
        except Exception as error:
            problem = f"Python {pickles.PYTHON} on the worker cannot read the item ({error}); install the same libraries there with `setup`"
            raise pickle.UnpicklingError(problem) from error
        result = self._loader.function(item)
        if isinstance(result, types.CoroutineType):
            import asyncio  # It is slow to import, and most functions do without.

            self._loop = self._loop or asyncio.new_event_loop()
            result = self._loop.run_until_complete(result)
        try:
            return pickles.check_size(pickle.dumps(result, pickles.PROTOCOL))
        except Exception as error:
            raise pickle.PicklingError(f"the result cannot be sent back: {error}") from None


def main(folder: Path, descriptor: int) -> None:
    """Serves the supervisor until it closes the socket."""
    os.setpgid(0, 0)  # The supervisor ends the group, so that no child of a crashed process keeps a GPU.
    os.set_inheritable(descriptor, False)
    faulthandler.enable()
    channel, runner, pid = Channel(socket.socket(fileno=descriptor)), Runner(folder), os.getpid()
    with contextlib.suppress(EOFError):
        while True:
            for frame in channel.receive():
                answer = runner.answer(frame)
                if os.getpid() != pid:  # The function has forked, and this is the child.
                    os._exit(0)
                channel.send(answer)
                channel.flush()
