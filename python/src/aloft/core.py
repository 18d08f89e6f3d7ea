"""The functions on clusters, in the form that waits and returns the result."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, TypeVar

from aloft import clusters, optimizer
from aloft.clusters import download_logs as download_logs
from aloft.clusters import tail_logs as tail_logs
from aloft.requests import RequestId, get

if TYPE_CHECKING:
    from typing_extensions import ParamSpec

    P = ParamSpec("P")

T = TypeVar("T")


def _waiting(function: Callable[P, RequestId[T]]) -> Callable[P, T]:
    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        return get(function(*args, **kwargs))

    call.__module__ = __name__
    return call


status = _waiting(clusters.status)
start = _waiting(clusters.start)
stop = _waiting(clusters.stop)
down = _waiting(clusters.down)
autostop = _waiting(clusters.autostop)
endpoints = _waiting(clusters.endpoints)
cost_report = _waiting(clusters.cost_report)
queue = _waiting(clusters.queue)
job_status = _waiting(clusters.job_status)
cancel = _waiting(clusters.cancel)
storage_ls = _waiting(clusters.storage_ls)
storage_delete = _waiting(clusters.storage_delete)
optimize = _waiting(optimizer.optimize)
