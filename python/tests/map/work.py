"""The functions that the tests map. Workers start in the folder `jobs.home`."""

import asyncio
import os
import signal
import sys
import time
from pathlib import Path

LOADED = (os.getpid(), time.time())


class PickyError(Exception):
    def __init__(self, code, *, hint):
        super().__init__(f"code {code}")
        self.hint = hint


def attempt(name):
    """Counts the calls with a name."""
    with open(name, "a") as file:
        file.write(".")
    return Path(name).stat().st_size


def await_file(name):
    while not Path(name).exists():
        time.sleep(0.01)


def noisy(number):
    print("printed", number)
    os.write(1, b"\0aloft map\0")
    return number * number, LOADED, sys.stdin.read()


def echo(item):
    return item


async def later(item):
    await asyncio.sleep(0)
    return item


def meet(item):
    """Returns once so many processes are at work."""
    name, count = item
    attempt(name)
    while Path(name).stat().st_size < count:
        time.sleep(0.01)
    return os.environ.get("CUDA_VISIBLE_DEVICES")


def misbehave(how):
    if how == "flaky" and attempt(how) < 3:
        raise ConnectionError("not yet")
    if how == "key":
        attempt(how)
        return {}["missing"]
    if how == "picky":
        raise PickyError(7, hint="look")
    if how == "local":
        raise type("Elsewhere", (Exception,), {"__module__": "nowhere"})("gone")
    if how == "exit":
        sys.exit(3)
    if how == "stop":
        raise StopIteration
    if how == "unpicklable":
        return (i for i in ())
    if how == "segfault":
        attempt(how)
        os.kill(os.getpid(), signal.SIGSEGV)
    if how == "oom once" and attempt(how) == 1:
        os.kill(os.getpid(), signal.SIGKILL)
    if how == "node":
        os.kill(os.getppid(), signal.SIGKILL)
        os._exit(1)
    return how


def block(item):
    """An item that is a name waits for that file. Any other leaves a file of its own."""
    if isinstance(item, str):
        attempt(f"began {item}")
        await_file(item)
    else:
        attempt(str(item))
    return item


def look_up(name):
    print("looking up", name)
    return os.environ.get(name) or Path(name).read_text()
