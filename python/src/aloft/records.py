"""What the SDK returns. Times are in Unix seconds, and costs in USD."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

from aloft.enums import ClusterStatus, JobStatus, ManagedJobStatus
from aloft.resources import Resources


@dataclasses.dataclass
class ResourceHandle:
    """Where a cluster is and what it has. That of a jobs controller has only a name."""

    cluster_name: str
    cluster_name_on_cloud: str = ""
    launched_nodes: int = 1
    launched_resources: Resources = dataclasses.field(default_factory=Resources)
    # These are the addresses at which the nodes reach each other, the head's first.
    ips: list[str] = dataclasses.field(default_factory=list)
    hourly_cost: float = 0.0

    @property
    def head_ip(self) -> str | None:
        return self.ips[0] if self.ips else None

    def internal_ips(self) -> list[str]:
        return list(self.ips)

    def get_cluster_name(self) -> str:
        return self.cluster_name

    def get_cluster_name_on_cloud(self) -> str:
        return self.cluster_name_on_cloud

    def get_hourly_price(self) -> float:
        return self.hourly_cost


class Record(Mapping[str, Any]):
    """Answers both `record.name` and `record["name"]`. A declared field that aloft leaves out is None."""

    def __init__(self, **fields: Any) -> None:
        vars(self).update(dict.fromkeys(getattr(type(self), "__annotations__", ())), **fields)

    def __getitem__(self, key: str) -> Any:
        return vars(self)[key]

    def __setitem__(self, key: str, value: object) -> None:
        vars(self)[key] = value

    def __iter__(self) -> Iterator[str]:
        return iter(vars(self))

    def __len__(self) -> int:
        return len(vars(self))

    def model_dump(self) -> dict[str, Any]:
        return dict(vars(self))

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(f'{key}={value!r}' for key, value in self.items())})"


class StatusResponse(Record):
    """A cluster. It has the other keys of `aloft status -o json` too."""

    name: str
    status: ClusterStatus
    handle: ResourceHandle
    launched_at: int
    last_use: str
    # This is in idle minutes, and -1 for none.
    autostop: int
    to_down: bool
    user_name: str
    user_hash: str
    workspace: str
    resources_str: str
    nodes: int
    cloud: str
    region: str | None
    cpus: str
    memory: str
    accelerators: str | None
    labels: dict[str, str] | None
    hourly_cost: float
    total_cost: float


class ClusterJobRecord(Record):
    """A job on a cluster's queue."""

    job_id: int
    job_name: str | None
    username: str
    user_hash: str
    submitted_at: float
    start_at: float | None
    end_at: float | None
    resources: str
    status: JobStatus
    log_path: str
    metadata: dict[str, str]


class ManagedJobRecord(Record):
    """One task of a managed job. It has the other keys of `aloft jobs queue -o json` too, with `sweep` in place of `values`."""

    job_id: int
    task_id: int
    job_name: str
    task_name: str
    status: ManagedJobStatus
    submitted_at: float
    start_at: float | None
    end_at: float | None
    job_duration: float
    recovery_count: int
    resources: str
    cluster_resources: str | None
    current_cluster_name: str | None
    cloud: str | None
    region: str | None
    zone: str | None
    infra: str | None
    failure_reason: str | None
    details: str | None
    user_name: str
    workspace: str
    pool: str | None
    priority: int
    cost: float
    sweep: dict[str, str]
    queue_position: int | None
    queue_reason: str | None
    queues: list[dict[str, Any]]
    deadline: dict[str, Any] | None
    budget: float | None


class Artifact(Record):
    """A file that a managed job has left. `link` is its target, if it is a symbolic link."""

    path: str
    size: int
    link: str | None


class StorageRecord(Record):
    """A bucket that aloft has made."""

    name: str
    uri: str
    store: list[str]
    status: str
    launched_at: float
    last_use: str
    persistent: bool


class VolumeRecord(Record):
    """A volume. It has the other keys of `aloft volumes ls -o json` too."""

    name: str
    type: str
    cloud: str | None
    region: str | None
    size: str | None
    status: str
    user_name: str
    workspace: str
    launched_at: float
    usedby_clusters: list[str]


class RequestRecord(Record):
    """A request that a server has accepted."""

    request_id: str
    name: str
    status: str
    user_id: str
    user_name: str
    cluster_name: str | None
    created_at: float
    finished_at: float | None


class User(Record):
    """The caller. `role` is None but on a team's server."""

    id: str
    name: str
    role: str | None
    workspace: str


class APIHealthResponse(Record):
    """The server that calls go to."""

    status: str
    api_version: str
    version: str
    commit: str
    user: User
