"""Clusters, and the jobs on their queues. A function that returns a RequestId goes on after the program has exited."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from typing import Any, Literal, overload

from aloft import _documents, _gateway, _output, _results, _unsupported, exceptions
from aloft.backends import Backend, CloudVmRayBackend
from aloft.dag import Dag
from aloft.enums import AutostopWaitFor, JobExitCode, JobStatus, OptimizeTarget, StatusRefreshMode
from aloft.optimizer import document_of
from aloft.records import ClusterJobRecord, ResourceHandle, StatusResponse, StorageRecord
from aloft.requests import RequestId, as_list, submit
from aloft.task import Task

LOGS_FOLDER = "~/sky_logs"


def launch(
    task: Task | Dag,
    cluster_name: str | None = None,
    retry_until_up: bool = False,
    idle_minutes_to_autostop: int | None = None,
    wait_for: AutostopWaitFor | None = None,
    dryrun: bool = False,
    down: bool = False,
    backend: Backend | None = None,
    optimize_target: OptimizeTarget = OptimizeTarget.COST,
    no_setup: bool = False,
    clone_disk_from: str | None = None,
    fast: bool = False,
    **others: object,
) -> RequestId[tuple[int | None, ResourceHandle | None]]:
    """Makes or reuses a cluster, and submits the task to it. The result is the job's ID and the cluster's handle.

    The result comes when the job is submitted. `tail_logs` gives the job's output, and how it ended.
    """
    _unsupported.refuse_arguments("launch", others)
    _check_backend(backend)
    if clone_disk_from is not None:
        _unsupported.refuse("the argument clone_disk_from of launch", "disks cannot be cloned")
    request = {
        "task": document_of(task, OptimizeTarget(optimize_target)),
        "cluster": cluster_name,
        "retry_until_up": retry_until_up,
        "idle_minutes": idle_minutes_to_autostop,
        "wait_for": wait_for,
        "dryrun": dryrun,
        "down": down,
        "no_setup": no_setup,
        "fast": fast,
    }
    return submit("clusters/launch", request)


def exec(
    task: Task | Dag, cluster_name: str | None = None, dryrun: bool = False, down: bool = False, backend: Backend | None = None
) -> RequestId[tuple[int | None, ResourceHandle | None]]:
    """Syncs the task's workdir, and submits its `run` to a cluster that is up. The result is as for `launch`.

    With `down`, the cluster is removed once it has been idle for its autostop time, or if it has none for a minute.
    """
    _check_backend(backend)
    if not cluster_name:
        raise exceptions.InvalidRequestError("exec needs a cluster_name")
    return submit("clusters/exec", {"task": document_of(task), "cluster": cluster_name, "dryrun": dryrun, "down": down})


def _check_backend(backend: Backend | None) -> None:
    if backend is not None and not isinstance(backend, CloudVmRayBackend):
        _unsupported.refuse(f"the backend {type(backend).__name__}", "use infra='local' to run on this machine")


def status(
    cluster_names: str | Sequence[str] | None = None,
    refresh: StatusRefreshMode | bool = StatusRefreshMode.NONE,
    all_users: bool = False,
    **others: object,
) -> RequestId[list[StatusResponse]]:
    """Lists clusters. A name may be a glob, and one that matches nothing gives no record."""
    # A full record has all that a summary would.
    others.pop("_summary_response", None)
    _unsupported.refuse_arguments("status", others)
    asks = refresh if isinstance(refresh, bool) else StatusRefreshMode(refresh) != StatusRefreshMode.NONE
    return submit("clusters/status", {"patterns": as_list(cluster_names), "refresh": asks, "all_users": all_users})


def start(
    cluster_name: str,
    idle_minutes_to_autostop: int | None = None,
    wait_for: AutostopWaitFor | None = None,
    retry_until_up: bool = False,
    down: bool = False,
    force: bool = False,
) -> RequestId[ResourceHandle]:
    """Starts a stopped cluster again."""
    if idle_minutes_to_autostop is None and (down or wait_for):
        raise exceptions.InvalidRequestError("down and wait_for need idle_minutes_to_autostop")
    timer = None if idle_minutes_to_autostop is None else _autostop(idle_minutes_to_autostop, wait_for, down)
    return submit("clusters/start", {"cluster": cluster_name, "autostop": timer, "retry_until_up": retry_until_up, "force": force})


def stop(cluster_name: str, purge: bool = False, graceful: bool = False, graceful_timeout: float | None = None) -> RequestId[None]:
    """Turns a cluster off, and keeps its disks. With graceful, its jobs are cancelled and waited for first."""
    if purge:
        _unsupported.refuse("the argument purge of stop", "down(purge=True) forgets a cluster")
    return submit("clusters/stop", {"cluster": cluster_name, "graceful": graceful, "graceful_timeout": grace(graceful, graceful_timeout)})


def down(cluster_name: str, purge: bool = False, graceful: bool = False, graceful_timeout: float | None = None) -> RequestId[None]:
    """Removes a cluster. With purge, it is forgotten even if its provider does not confirm that."""
    timeout = grace(graceful, graceful_timeout)
    return submit("clusters/down", {"cluster": cluster_name, "purge": purge, "graceful": graceful, "graceful_timeout": timeout})


def grace(graceful: bool, seconds: float | None) -> int | None:
    if seconds is not None and (not graceful or seconds < 0):
        raise exceptions.InvalidRequestError("graceful_timeout needs graceful=True, and cannot be negative")
    return None if seconds is None else int(seconds * _results.NANOSECONDS)


def autostop(
    cluster_name: str, idle_minutes: int, wait_for: AutostopWaitFor | None = None, down: bool = False, **others: object
) -> RequestId[None]:
    """Has a cluster stopped, or with down removed, once it has been idle for so long. A negative time cancels that."""
    _unsupported.refuse_arguments("autostop", _documents.without_none(others))
    return submit(
        "clusters/autostop", {"cluster": cluster_name, "autostop": _autostop(idle_minutes, wait_for, down) if idle_minutes >= 0 else None}
    )


def _autostop(idle_minutes: int, wait_for: AutostopWaitFor | None, down: bool) -> _gateway.Json:
    return {"idle_minutes": idle_minutes, "down": down, "wait_for": wait_for and AutostopWaitFor(wait_for)}


def endpoints(cluster: str, port: int | str | None = None) -> RequestId[dict[int, str]]:
    """Maps each open port of a cluster, or only one, to its address."""
    return submit("clusters/endpoints", {"cluster": cluster, "port": port and int(port)})


def cost_report(days: int | None = None) -> RequestId[list[dict[str, Any]]]:
    """Estimates what the caller's clusters have cost, those that are gone too."""
    return submit("clusters/costs", {"days": days})


def queue(cluster_name: str, skip_finished: bool = False, all_users: bool = False) -> RequestId[list[ClusterJobRecord]]:
    """Lists a cluster's jobs, newest first."""
    return submit("queue/list", {"cluster": cluster_name, "skip_finished": skip_finished, "all_users": all_users})


def job_status(cluster_name: str, job_ids: Sequence[int | str] | None = None) -> RequestId[dict[int | None, JobStatus | None]]:
    """Maps each ID to its job's status, or to None. Without IDs it takes the latest job, and `{None: None}` means that there is none."""
    return submit("queue/statuses", {"cluster": cluster_name, "ids": numbers(job_ids)})


def cancel(
    cluster_name: str, all: bool = False, all_users: bool = False, job_ids: Sequence[int | str] | None = None, **others: object
) -> RequestId[None]:
    """Cancels jobs: those in job_ids, all of the caller's, or all of everyone's. With none of these, it is the latest that is running."""
    # aloft always tries, whatever the cluster's status.
    others.pop("_try_cancel_if_cluster_is_init", None)
    _unsupported.refuse_arguments("cancel", others)
    return submit("queue/cancel", {"cluster": cluster_name, "all": all, "all_users": all_users, "ids": numbers(job_ids)})


def numbers(ids: Sequence[int | str] | None) -> list[int] | None:
    if isinstance(ids, (str, int)):
        raise TypeError(f"expected a list of IDs, such as [{ids}]")
    return None if ids is None else [int(one) for one in ids]


def log_id(job_id: int | str | None) -> int | None:
    """Refuses 0, for which a server would give the latest job's log."""
    if job_id is not None and int(job_id) == 0:
        raise exceptions.InvalidRequestError("job IDs start at 1, and None means the latest job")
    return None if job_id is None else int(job_id)


@overload
def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    output_stream: _output.Writer | None = None,
    *,
    preload_content: Literal[True] = True,
) -> JobExitCode: ...
@overload
def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    output_stream: None = None,
    *,
    preload_content: Literal[False],
) -> Iterator[str | None]: ...
def tail_logs(
    cluster_name: str,
    job_id: int | None,
    follow: bool = True,
    tail: int = 0,
    output_stream: _output.Writer | None = None,
    *,
    preload_content: bool = True,
) -> JobExitCode | Iterator[str | None]:
    """Prints the log of a job, or with None of the latest, and returns how it ended. `tail` is a number of lines, and 0 means all.

    With preload_content=False it returns an iterator over the text instead, whose last item is None.
    """
    request = {"cluster": cluster_name, "job_id": log_id(job_id), "follow": follow, "tail": tail}
    if not preload_content:
        if output_stream is not None:
            raise exceptions.InvalidRequestError("output_stream cannot go with preload_content=False")
        return _output.iterate_log("queue/logs", request)
    ended = _output.print_log("queue/logs", request, output_stream)
    return JobExitCode.from_job_status(JobStatus(ended) if ended else None)


def download_logs(
    cluster_name: str, job_ids: Sequence[int | str] | None, local_dir: str | os.PathLike[str] = LOGS_FOLDER
) -> dict[str, str]:
    """Fetches the logs of jobs, or with None of the latest, and maps each ID to the folder that now has them."""
    folder = os.path.join(os.path.expanduser(local_dir), cluster_name)
    ids = None if job_ids is None else [log_id(one) for one in numbers(job_ids) or ()]
    return dict(_gateway.call("queue/download", {"cluster": cluster_name, "ids": ids, "folder": folder}))


def storage_ls() -> RequestId[list[StorageRecord]]:
    """Lists the buckets that aloft has made."""
    return submit("storage/list")


def storage_delete(name: str) -> RequestId[None]:
    """Deletes a bucket that aloft has made, with all that it holds."""
    return submit("storage/delete", {"name": name})


def check_cluster_name_is_valid(cluster_name: str | None) -> None:
    """Raises InvalidClusterNameError if a cluster cannot have the name."""
    if cluster_name is not None:
        _gateway.call("names/check", {"cluster": cluster_name})
