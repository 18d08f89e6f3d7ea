"""Services: replicas of a task behind one endpoint."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from aloft import _gateway, _output, _unsupported, exceptions
from aloft.dag import Dag
from aloft.enums import ReplicaStatus as ReplicaStatus
from aloft.enums import ServiceComponent as ServiceComponent
from aloft.enums import ServiceStatus as ServiceStatus
from aloft.enums import UpdateMode as UpdateMode
from aloft.optimizer import document_of
from aloft.requests import RequestId, as_list, submit
from aloft.task import Task

DEFAULT_UPDATE_MODE = UpdateMode.ROLLING


def up(task: Task | Dag, service_name: str | None = None, **others: object) -> RequestId[tuple[str, str]]:
    """Starts a service from a task that has a `service` section. The result is its name and its endpoint."""
    _unsupported.refuse_arguments("serve.up", others)
    return submit("services/apply", {"name": service_name, "task": document_of(task)})


def update(task: Task | Dag, service_name: str, mode: UpdateMode = DEFAULT_UPDATE_MODE, **others: object) -> RequestId[None]:
    """Gives a service a new version."""
    _unsupported.refuse_arguments("serve.update", others)
    return submit("services/apply", {"name": service_name, "task": document_of(task), "update": True, "mode": UpdateMode(mode)})


def rollback(service_name: str, version: int | None = None, mode: UpdateMode = DEFAULT_UPDATE_MODE) -> RequestId[None]:
    """Goes back to a version, by default the last that worked before the latest."""
    return submit("services/revise", {"name": service_name, "version": version, "mode": UpdateMode(mode)})


def down(service_names: str | Sequence[str] | None = None, all: bool = False, purge: bool = False) -> RequestId[None]:
    """Removes services with their replicas. A name may be a glob."""
    return submit("services/down", {"names": as_list(service_names), "all": all, "purge": purge})


def terminate_replica(service_name: str, replica_id: int, purge: bool = False) -> RequestId[None]:
    """Removes one replica, which is then replaced."""
    if replica_id < 1:
        raise exceptions.InvalidRequestError("replica_id is a number from 1")
    return submit("services/down", {"names": [service_name], "replica": replica_id, "purge": purge})


def status(service_names: str | Sequence[str] | None = None) -> RequestId[list[dict[str, Any]]]:
    """Describes services, or with None all. `uptime` is the time since which one has been ready."""
    return submit("services/status", {"patterns": as_list(service_names)})


def token(service_name: str) -> str | None:
    """Returns the bearer token that requests to a service need, if aloft has given it one."""
    return _gateway.call("services/token", {"name": service_name}) or None


def tail_logs(
    service_name: str,
    target: ServiceComponent | str,
    replica_id: int | None = None,
    follow: bool = True,
    output_stream: _output.Writer | None = None,
    tail: int | None = None,
) -> None:
    """Prints the log of a replica, of the controller or of the load balancer."""
    _output.print_log("services/logs", {"name": service_name, "follow": follow, "tail": tail, **log_of(target, replica_id)}, output_stream)


def log_of(target: ServiceComponent | str, replica_id: int | None) -> _gateway.Json:
    component = ServiceComponent(target)
    if (component == ServiceComponent.REPLICA) != bool(replica_id):
        raise exceptions.InvalidRequestError("the target replica needs an ID, and no other target takes one")
    return {"replica": replica_id, "balancer": component == ServiceComponent.LOAD_BALANCER}
