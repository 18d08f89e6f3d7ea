"""What the SDK raises. The class comes from the code and the kind that aloft gives an error, and never from its text."""

from __future__ import annotations

import builtins
from collections.abc import Mapping
from typing import Any

from aloft.enums import ClusterStatus
from aloft.enums import JobExitCode as JobExitCode


class Error(Exception):
    """The base of them all. `code` is the HTTP API's code, if the error came from aloft's program or a server."""

    code: str | None = None


class OperationError(Error, RuntimeError):
    """A failure that has no class of its own."""


class InvalidRequestError(Error, ValueError):
    """A task, a config or an argument is wrong."""


class NotFoundError(Error, ValueError):
    """There is no such job, service, volume or file."""


class ClusterDoesNotExist(NotFoundError):
    """No cluster has the name."""


class ClusterNotUpError(Error):
    """The cluster is stopped, starting or damaged."""

    def __init__(self, message: str, cluster_status: ClusterStatus | None = None, handle: object = None) -> None:
        super().__init__(message)
        self.cluster_status = cluster_status
        self.handle = handle


class ResourcesUnavailableError(Error):
    """No place can run the task. `failover_history` has an error for each place that was tried or ruled out."""

    def __init__(self, message: str, no_failover: bool = False, failover_history: list[Exception] | None = None) -> None:
        super().__init__(message)
        self.no_failover = no_failover
        self.failover_history = failover_history or []


class NoCloudAccessError(ResourcesUnavailableError):
    """None of the places that the task allows could be asked, as when credentials are missing."""


class ResourcesMismatchError(Error):
    """The task does not fit the cluster that it was sent to."""


class InvalidClusterNameError(Error, ValueError):
    """A cluster cannot have the name."""


class NotSupportedError(Error):
    """aloft, or the infrastructure, cannot do what is named in the message."""


class CommandError(Error):
    """A command that aloft ran has failed. A job that fails raises nothing."""

    def __init__(self, returncode: int, command: str, error_msg: str, detailed_reason: str | None = None) -> None:
        super().__init__(returncode, command, error_msg, detailed_reason)
        self.returncode = returncode
        self.command = command
        self.error_msg = error_msg
        self.detailed_reason = detailed_reason

    def __str__(self) -> str:
        return self.error_msg or f"`{self.command}` failed with exit code {self.returncode}"


class PermissionDeniedError(Error):
    """The caller's role does not allow it, or it is someone else's."""


class UserRequestRejectedByPolicy(Error):
    """The admin policy has refused the request."""


class StorageError(Error):
    """A bucket could not be found, made, filled or deleted."""


class RequestCancelled(Error):
    """The request was cancelled before it ended."""


class ClientError(Error):
    """No request has the ID."""


class ApiServerConnectionError(Error, RuntimeError):
    """The server could not be reached."""


class ApiServerAuthenticationError(Error, RuntimeError):
    """The server does not accept the caller's token."""


class ServerTemporarilyUnavailableError(Error):
    """The server is busy or stopping, and the same call may work later."""


class WaitTimeoutError(Error, builtins.TimeoutError):
    """A wait has run out of time. What it waited for goes on."""


class MapError(Error, RuntimeError):
    """aloft.map cannot go on, because its workers could not start or were cancelled."""


class WorkerCrashedError(Error, RuntimeError):
    """An item of aloft.map has ended its process, or has lost its machine, at every attempt."""


class RemoteError(Error):
    """An exception on a worker of aloft.map, as text. It is the cause of the exception that is raised here, or stands in for that one."""


class UnsendableError(Error, TypeError):
    """aloft.map cannot send a function or an item to its workers."""


_BY_KIND: dict[str, type[Error]] = {
    "no_such_cluster": ClusterDoesNotExist,
    "no_such_request": ClientError,
    "cluster_not_up": ClusterNotUpError,
    "invalid_cluster_name": InvalidClusterNameError,
    "resources_unavailable": ResourcesUnavailableError,
    "resources_mismatch": ResourcesMismatchError,
    "no_cloud_access": NoCloudAccessError,
    "not_supported": NotSupportedError,
    "rejected_by_policy": UserRequestRejectedByPolicy,
    "command_failed": CommandError,
    "storage_failed": StorageError,
    "server_unreachable": ApiServerConnectionError,
    "timed_out": WaitTimeoutError,
}

_BY_CODE: dict[str, type[Error]] = {
    "invalid": InvalidRequestError,
    "too_large": InvalidRequestError,
    "unauthenticated": ApiServerAuthenticationError,
    "forbidden": PermissionDeniedError,
    "not_found": NotFoundError,
    "no_such_job": NotFoundError,
    "busy": ServerTemporarilyUnavailableError,
    "unavailable": ServerTemporarilyUnavailableError,
    "cancelled": RequestCancelled,
}


def from_reply(reply: Mapping[str, Any]) -> Error:
    """Makes the exception for the `error` of one of the HTTP API's answers."""
    code, message = reply["code"], reply["message"]
    # A cancelled request keeps the kind of whatever the cancellation caused.
    kind = "" if code == "cancelled" else reply.get("kind", "")
    chosen = _BY_KIND.get(kind) or _BY_CODE.get(code, OperationError)
    error = CommandError(reply["exit_code"], "", message) if chosen is CommandError else chosen(message)
    error.code = code
    if isinstance(error, ClusterNotUpError):
        error.cluster_status = ClusterStatus(reply["cluster_status"])
    elif isinstance(error, ResourcesUnavailableError):
        error.failover_history = [ResourcesUnavailableError(reason) for reason in reply.get("reasons", [])]
    return error
