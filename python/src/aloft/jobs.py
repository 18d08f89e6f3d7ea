"""Managed jobs, which recover when their machines are lost, and the pools that can run them."""

from __future__ import annotations

import io
import math
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Literal, overload

from aloft import _gateway, _output, _results, _unsupported, exceptions, serve
from aloft.clusters import LOGS_FOLDER, grace, log_id, numbers
from aloft.dag import Dag
from aloft.enums import JobExitCode, ServiceComponent, UpdateMode
from aloft.enums import ManagedJobStatus as ManagedJobStatus
from aloft.optimizer import document_of
from aloft.records import Artifact, ManagedJobRecord, ResourceHandle
from aloft.requests import RequestId, as_list, submit
from aloft.task import Task

_SORT_KEYS = {"id": "job_id", "name": "job_name"}


def launch(
    task: Task | Dag,
    name: str | None = None,
    pool: str | None = None,
    num_jobs: int | None = None,
    *,
    sweep: Mapping[str, Iterable[object]] | None = None,
    max_parallel: int | None = None,
    after: Sequence[int] | None = None,
    **others: object,
) -> RequestId[tuple[list[int], ResourceHandle]]:
    """Submits a task, a pipeline or a job group. The result is the jobs' IDs, and a handle with the controller's name.

    `sweep` maps variables to their values, and makes a job for each combination. At most `max_parallel` of the jobs run at once.
    They start once the jobs in `after` have succeeded.
    """
    _unsupported.refuse_arguments("jobs.launch", others)
    for variable, values in (sweep or {}).items():
        if isinstance(values, (str, int, float)):
            raise exceptions.InvalidRequestError(f"sweep: {variable} needs a list of values, and not one {type(values).__name__}")
    request = {
        "tasks": document_of(task),
        "name": name or (task.name if isinstance(task, Dag) else None),
        "pool": pool,
        "num_jobs": num_jobs,
        "sweep": [{"name": variable, "values": [str(value) for value in values]} for variable, values in (sweep or {}).items()],
        "max_parallel": max_parallel,
        "after": numbers(after),
    }
    return submit("jobs/launch", request)


def queue(
    refresh: bool = False, skip_finished: bool = False, all_users: bool = False, job_ids: Sequence[int] | None = None, version: int = 1
) -> RequestId[list[ManagedJobRecord]]:
    """Lists managed jobs, newest first, with a record for each task. It is always as fresh as `refresh` asks."""
    if version != 1:
        _unsupported.refuse(f"jobs.queue(version={version})", "call jobs.queue_v2")
    return submit("jobs/queue", {"skip_finished": skip_finished, "all_users": all_users, "ids": numbers(job_ids)})


def queue_v2(
    refresh: bool = False,
    skip_finished: bool = False,
    all_users: bool = False,
    job_ids: Sequence[int] | None = None,
    limit: int | None = None,
    fields: Sequence[str] | None = None,
    sort_by: str | None = None,
    sort_order: str | None = None,
    statuses: Sequence[ManagedJobStatus | str] | None = None,
) -> RequestId[tuple[list[ManagedJobRecord], int, dict[str, int], int]]:
    """Is `queue` with more choices. A record has all its fields, and so any in `fields`.

    The result is the records, how many jobs match, how many of their tasks have each status, and how many jobs there are in all.
    """
    key = _SORT_KEYS.get(sort_by or "id", sort_by)
    if key not in ManagedJobRecord.__annotations__ or key == "sweep":
        _unsupported.refuse(f"sorting managed jobs by {sort_by}")
    if sort_order not in (None, "asc", "desc") or (limit is not None and limit < 1):
        raise exceptions.InvalidRequestError("sort_order is asc or desc, and limit a number from 1")
    request = {
        "skip_finished": skip_finished,
        "all_users": all_users,
        "ids": numbers(job_ids),
        "statuses": [ManagedJobStatus(status) for status in statuses or ()],
        "view": {"sort_by": key, "descending": sort_order != "asc", "limit": limit},
    }
    return submit("jobs/queue", request)


def cancel(
    name: str | None = None,
    job_ids: Sequence[int] | None = None,
    all: bool = False,
    all_users: bool = False,
    pool: str | None = None,
    graceful: bool = False,
    graceful_timeout: float | None = None,
) -> RequestId[None]:
    """Cancels managed jobs, which exactly one of the first five arguments picks."""
    picked = {"name": name, "ids": numbers(job_ids), "all": all, "all_users": all_users, "pool": pool}
    return submit("jobs/cancel", {**picked, "graceful": graceful, "timeout": grace(graceful, graceful_timeout)})


def retry(job_ids: Sequence[int] | None = None, name: str | None = None, failed: bool = False) -> RequestId[dict[int, int]]:
    """Runs the picked jobs that did not succeed again, or with `failed` only those that nobody cancelled.

    The result maps each old ID to the new one.
    """
    return submit("jobs/retry", {"ids": numbers(job_ids), "name": name, "failed": failed})


def wait(
    name: str | None = None,
    job_id: int | Sequence[int] | None = None,
    timeout: float | None = None,
    poll_interval: float = 15,
    task: str | int | None = None,
) -> RequestId[JobExitCode]:
    """Waits for a job, for one of its tasks, or for a list of jobs, of which a failure counts first.

    Getting the result raises TimeoutError if `timeout` seconds pass. aloft hears of a job's end at once, and so within any poll_interval.
    """
    request = {
        "name": name,
        "ids": numbers([job_id] if isinstance(job_id, (int, str)) else job_id),
        "task": None if task is None else str(task),
        "timeout": None if timeout is None or timeout == math.inf else int(timeout * _results.NANOSECONDS),
    }
    return submit("jobs/wait", request)


@overload
def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: int | None = None,
    output_stream: _output.Writer | None = None,
    task: str | int | None = None,
    *,
    preload_content: Literal[True] = True,
) -> JobExitCode | None: ...
@overload
def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    *,
    task: str | int | None = None,
    preload_content: Literal[False],
) -> Iterator[str | None]: ...
def tail_logs(
    name: str | None = None,
    job_id: int | None = None,
    follow: bool = True,
    controller: bool = False,
    refresh: bool = False,
    tail: int | None = None,
    tail_offset: int | None = None,
    output_stream: _output.Writer | None = None,
    task: str | int | None = None,
    *,
    preload_content: bool = True,
) -> JobExitCode | Iterator[str | None] | None:
    """Prints a job's log across its recoveries, by default the latest job's. If it follows the log, it returns how the job ended.

    `tail` is a number of lines, which end `tail_offset` lines before the log does.
    """
    request = {**_log_of(name, job_id, controller), "follow": follow, "tail": tail, "task": None if task is None else str(task)}
    if tail_offset and (follow or not preload_content):
        _unsupported.refuse("tail_offset with follow=True or preload_content=False")
    if not preload_content:
        if output_stream is not None:
            raise exceptions.InvalidRequestError("output_stream cannot go with preload_content=False")
        return _output.iterate_log("jobs/logs", request)
    if tail_offset:
        text = "".join(_output.log_text("jobs/logs", {**request, "tail": tail and tail + tail_offset}))
        _output.write(output_stream, "".join(io.StringIO(text, newline="\n").readlines()[:-tail_offset]))
        return None
    ended = _output.print_log("jobs/logs", request, output_stream)
    return JobExitCode.from_job_status(ManagedJobStatus(ended) if ended else None) if follow else None


def download_logs(
    name: str | None = None,
    job_id: int | None = None,
    refresh: bool = False,
    controller: bool = False,
    local_dir: str | os.PathLike[str] = LOGS_FOLDER,
) -> dict[int, str]:
    """Fetches a job's logs, and maps its ID to the folder that now has them."""
    folders = _gateway.call("jobs/download-logs", {**_log_of(name, job_id, controller), "folder": os.path.expanduser(local_dir)})
    return {int(found): folder for found, folder in folders.items()}


def _log_of(name: str | None, job_id: int | None, controller: bool) -> _gateway.Json:
    if name and job_id:
        raise exceptions.InvalidRequestError("give a job's name or its ID, and not both")
    return {"name": name, "id": log_id(job_id), "controller": controller}


def artifacts(job_id: int, path: str = "", wait: bool = False) -> list[Artifact]:
    """Lists the files that a task's `artifacts` has kept. `path` may be a glob. With `wait`, it waits for the job to end."""
    return [Artifact(**file) for file in _gateway.call("jobs/artifacts", {"id": job_id, "path": path, "wait": wait}) or []]


def download_artifacts(job_id: int | Sequence[int], destination: str | os.PathLike[str], path: str = "", wait: bool = False) -> int:
    """Fetches artifacts, as `aloft jobs cp` does, and returns how many. Each job of a list gets a folder that is named by its ID."""
    request = {"path": path, "wait": wait, "destination": os.path.expanduser(destination), "in_folder": not isinstance(job_id, int)}
    ids = numbers([job_id] if isinstance(job_id, int) else job_id) or []
    return sum(_gateway.call("jobs/download", {**request, "id": one}) for one in ids)


def pool_apply(
    task: Task | Dag | None, pool_name: str, mode: UpdateMode = UpdateMode.ROLLING, workers: int | None = None, **others: object
) -> RequestId[None]:
    """Makes a pool, or gives it a new version, from a task that has a `pool` section. With no task, `workers` resizes it."""
    _unsupported.refuse_arguments("jobs.pool_apply", others)
    request = {"name": pool_name, "pool": True, "mode": UpdateMode(mode)}
    if task is None and workers is not None:
        return submit("services/revise", {**request, "workers": workers})
    if task is None or workers is not None:
        raise exceptions.InvalidRequestError("give either a task with a pool section, or workers to resize the pool")
    return submit("services/apply", {**request, "task": document_of(task)})


def pool_status(pool_names: str | Sequence[str] | None = None) -> RequestId[list[dict[str, Any]]]:
    """Describes pools, or with None all, as `serve.status` does services."""
    return submit("services/status", {"patterns": as_list(pool_names), "pools": True})


def pool_down(pool_names: str | Sequence[str] | None = None, all: bool = False, purge: bool = False) -> RequestId[None]:
    """Removes pools with their workers, and cancels their jobs."""
    return submit("services/down", {"names": as_list(pool_names), "pool": True, "all": all, "purge": purge})


def pool_tail_logs(
    pool_name: str,
    target: ServiceComponent | str,
    worker_id: int | None = None,
    follow: bool = True,
    output_stream: _output.Writer | None = None,
    tail: int | None = None,
) -> None:
    """Prints the log of a worker, for which the target is `replica`, or of the pool's controller."""
    request = {"name": pool_name, "pool": True, "follow": follow, "tail": tail, **serve.log_of(target, worker_id)}
    _output.print_log("services/logs", request, output_stream)
