"""Makes coroutines of the SDK's functions."""

from __future__ import annotations

import asyncio
import contextlib
import contextvars
import dataclasses
import functools
import threading
from collections.abc import Callable, Coroutine
from typing import TYPE_CHECKING, Any, Protocol, TypeVar, cast, overload

from aloft import _gateway, _output, requests
from aloft.requests import RequestId

T = TypeVar("T")
T_co = TypeVar("T_co", covariant=True)


@dataclasses.dataclass(frozen=True)
class StreamConfig:
    """The arguments of stream_and_get, with which a coroutine prints its request's progress."""

    log_path: str | None = None
    tail: int | None = None
    follow: bool = True
    output_stream: _output.Writer | None = None


DEFAULT_STREAM_CONFIG = StreamConfig()

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")

    class Requesting(Protocol[P, T_co]):
        """Takes the arguments of a function, and stream_logs. Python's types cannot say both at once."""

        @overload
        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T_co]: ...
        @overload
        def __call__(self, *args: Any, stream_logs: StreamConfig | None, **kwargs: Any) -> Coroutine[Any, Any, T_co]: ...


async def _in_thread(work: Callable[[], T]) -> T:
    """A wait may last for hours, so it gets a thread of its own and not one of the loop's few. Cancelling ends the wait."""
    loop = asyncio.get_running_loop()
    ended = asyncio.Event()
    interrupter = _gateway.Interrupter()
    results: list[T] = []
    errors: list[BaseException] = []

    def run() -> None:
        _gateway.interrupter.set(interrupter)
        try:
            results.append(work())
        except BaseException as error:
            errors.append(error)
        with contextlib.suppress(RuntimeError):  # the loop has closed
            loop.call_soon_threadsafe(ended.set)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), name="aloft", daemon=True).start()
    try:
        await ended.wait()
    except asyncio.CancelledError:
        interrupter.interrupt()
        raise
    if errors:
        raise errors[0]
    return results[0]


def direct(function: Callable[P, T]) -> Callable[P, Coroutine[Any, Any, T]]:
    @functools.wraps(function)
    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return await _in_thread(lambda: function(*args, **kwargs))

    return call


def requesting(function: Callable[P, RequestId[T]]) -> Requesting[P, T]:
    @functools.wraps(function)
    async def call(*args: Any, stream_logs: StreamConfig | None = DEFAULT_STREAM_CONFIG, **kwargs: Any) -> Any:
        def work() -> Any:
            request = function(*args, **kwargs)
            return requests.get(request) if stream_logs is None else requests.stream_and_get(request, **vars(stream_logs))

        return await _in_thread(work)

    return cast("Requesting[P, T]", call)
