"""The function aloft.map, which checks its arguments and turns them into a task."""

from __future__ import annotations

import math
import os
import re
from collections.abc import Callable, Generator, Iterable, Mapping, Sequence, Sized
from pathlib import Path
from typing import TypeVar

from aloft import _gateway
from aloft._gateway import Json
from aloft.dag import Dag
from aloft.exceptions import InvalidRequestError
from aloft.task import Candidates, Task, Variables

from . import bootstrap
from . import progress as progress_lib
from .backend import Timing
from .jobs import ManagedJobs
from .node.loader import LOADING
from .program import Program
from .run import Run, Settings

# Each worker costs the client one process and two descriptors.
MAX_WORKERS = 256
MAX_PROCESSES = 256

Item = TypeVar("Item")
Result = TypeVar("Result")


def map(
    function: Callable[[Item], Result],
    items: Iterable[Item],
    *,
    resources: Candidates | None = None,
    workers: int | None = None,
    processes: int = 1,
    pool: str | None = None,
    setup: str | Sequence[str] | None = None,
    python: str = "python3",
    envs: Variables | None = None,
    secrets: Variables | None = None,
    workdir: str | os.PathLike[str] | None = None,
    file_mounts: Mapping[str, str | os.PathLike[str] | Json] | None = None,
    volumes: Mapping[str, str | Json] | None = None,
    retries: int = 2,
    return_exceptions: bool = False,
    progress: bool = True,
) -> Generator[Result, None, None]:
    """Calls a function on each item, on other machines, and yields the results in the order of the items.

    It launches up to `workers` machines with the given `resources` when the first result is asked for, and lets them go when the
    iteration ends. With `pool` it runs on that pool's workers instead. Each worker runs `processes` copies of the function, among
    which its GPUs are divided. `python` is the command that starts Python there, after `setup` has run.

    An item that raises an exception or crashes its process is tried `retries` more times. Its exception is then raised in its turn,
    or with `return_exceptions` yielded in place of its result. `items` is read on another thread, and may be endless.
    """
    if LOADING in os.environ:
        raise InvalidRequestError(
            'aloft.map was called while a worker imported its module; put the call under `if __name__ == "__main__":`'
        )
    _check_number("workers", 1 if workers is None else workers, 1, MAX_WORKERS)
    _check_number("processes", processes, 1, MAX_PROCESSES)
    _check_number("retries", retries, 0, 100)
    for argument, value in ("setup", setup), ("file_mounts", file_mounts), ("volumes", volumes):
        if pool and value:
            raise InvalidRequestError(
                f"a pool's workers are set up already, so aloft.map cannot honour {argument}; put it in the pool's task"
            )
    if "api_server" in (_gateway.config.get() or {}):  # The commands that reach and cancel the workers would ask another server.
        raise InvalidRequestError("aloft.map cannot honour an override of api_server; set SKYPILOT_API_SERVER_ENDPOINT instead")
    # Paths are made absolute, because workers may be launched after the program has changed its folder.
    folder = None if workdir is None else Path(workdir).expanduser().resolve()
    program = Program(function, folder)
    total, iterator = _length(items), iter(items)
    if pool:
        shape = _gateway.call("pools/describe", {"name": pool})
        workers = workers or min(shape["workers"], MAX_WORKERS)
        if resources is None and shape["accelerators"]:  # A pool's job sees only the GPUs that it asks for.
            resources = {"accelerators": shape["accelerators"]}

    title = getattr(getattr(function, "func", function), "__name__", type(function).__name__)
    name = f"map-{re.sub('[^a-z0-9]+', '-', title.lower())[:12].strip('-') or 'function'}-{os.urandom(4).hex()}"
    with Dag():  # The task must not join a Dag that the caller has open.
        task = Task(
            name,
            run=bootstrap.run_script(name, python, processes, Timing().patience),
            resources=resources,
            setup=setup,
            envs=envs,
            secrets=secrets,
            workdir=folder,
            file_mounts={path: _absolute(source) for path, source in (file_mounts or {}).items()},
            volumes=volumes,
        )
    task.update_secrets({bootstrap.ARCHIVE_VARIABLE: bootstrap.archive()}).validate()
    if total is not None:
        workers = min(workers or 1, math.ceil(total / processes))
    settings = Settings(workers or 1, processes, retries, return_exceptions, total)
    backend = ManagedJobs(name, task, pool)

    def results() -> Generator[Result, None, None]:
        display = progress_lib.choose(title) if progress else progress_lib.Display(title)
        yield from Run(program, backend, settings, display).results(iterator)

    return results()


def _check_number(name: str, value: int, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InvalidRequestError(f"{name} takes a whole number from {least} to {most}, and not {value!r}")


def _absolute(source: str | os.PathLike[str] | Json) -> str | Json:
    if isinstance(source, dict):
        return source
    path = os.fspath(source)
    return path if "://" in path else os.path.join(os.getcwd(), os.path.expanduser(path))


def _length(items: Iterable[object]) -> int | None:
    try:
        return len(items) if isinstance(items, Sized) else None
    except TypeError:  # PyTorch's loaders have the method even when they have no length.
        return None
