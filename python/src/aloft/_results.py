"""Turns the result of each operation into what SkyPilot returns for it."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import Any

from aloft import _documents, records
from aloft._gateway import Json
from aloft.dag import Dag
from aloft.enums import ClusterStatus, JobExitCode, JobStatus, ManagedJobStatus, ReplicaStatus, ServiceStatus
from aloft.resources import Resources
from aloft.task import Task

NANOSECONDS = 10**9


def decode(operation: str, result: Any) -> Any:
    """Returns None for an operation that has no result."""
    decoder = _DECODERS.get(operation)
    return decoder(result) if decoder else None


def seconds(text: str | None) -> float | None:
    """Reads a time in RFC 3339, of which Python before 3.11 knows only a part."""
    import datetime

    parts = re.fullmatch(r"(.{19})(\.\d+)?(.+)", text or "")
    if not parts or parts[1].startswith("0001"):
        return None
    return datetime.datetime.fromisoformat(parts[1] + parts[3].replace("Z", "+00:00")).timestamp() + float(parts[2] or 0)


def _handle(fields: Json | None) -> records.ResourceHandle | None:
    return records.ResourceHandle(**{**fields, "launched_resources": Resources._of(fields["launched_resources"])}) if fields else None


def _cluster(row: Json) -> records.StatusResponse:
    return records.StatusResponse(**{**row, "status": ClusterStatus(row["status"]), "handle": _handle(row["handle"])})


def _cost(row: Json) -> Json:
    spans = [tuple(map(seconds, (span["started"], span.get("ended")))) for span in row["spans"] or []]
    return {
        "name": row["name"],
        "cluster_hash": row["id"],
        "status": ClusterStatus.__members__.get(row["status"]),
        "user_name": row["owner"]["name"],
        "user_hash": row["owner"]["id"],
        "workspace": row["workspace"],
        "num_nodes": row["num_nodes"],
        "resources": Resources._of(row["resources"]),
        "launched_at": spans[0][0] if spans else None,
        "usage_intervals": spans,
        "duration": row["duration"] / NANOSECONDS,
        "gpu_hours": row["gpu_hours"],
        "hourly_cost": row["hourly_cost"],
        "total_cost": row["cost"],
    }


def _managed_jobs(queue: Json) -> Any:
    """The view is that of queue_v2, which also sorts and counts."""
    rows, view = queue["tasks"], queue["view"]
    counts: dict[str, int] = {}
    for row in rows:
        counts[row["status"]] = counts.get(row["status"], 0) + 1
    job_ids = list(dict.fromkeys(row["job_id"] for row in rows))
    if view:
        key = view["sort_by"]
        rows = sorted(rows, key=lambda row: (row[key] is not None, row[key]), reverse=view["descending"])
        shown = set(list(dict.fromkeys(row["job_id"] for row in rows))[: view["limit"]])
        rows = [row for row in rows if row["job_id"] in shown]
    jobs = []
    for row in rows:
        fields = {("sweep" if key == "values" else key): value for key, value in row.items()}
        jobs.append(records.ManagedJobRecord(**{**fields, "status": ManagedJobStatus(row["status"])}))
    return (jobs, len(job_ids), counts, queue["total"]) if view else jobs


def _worst_exit_code(statuses: list[str] | None) -> JobExitCode:
    codes = {JobExitCode.from_job_status(ManagedJobStatus(status)) for status in statuses or []}
    worst_first = (JobExitCode.FAILED, JobExitCode.CANCELLED, JobExitCode.NOT_FINISHED, JobExitCode.SUCCEEDED)
    return next((code for code in worst_first if code in codes), JobExitCode.NOT_FOUND)


def _service(state: Json) -> Json:
    replicas = [
        {
            "replica_id": replica["id"],
            "name": replica["cluster"],
            "status": ReplicaStatus(replica["status"]),
            "version": replica["version"],
            "endpoint": f"http://{replica['address']}" if replica.get("address") and not state.get("pool") else None,
            "launched_at": seconds(replica["launched"]),
            "infra": replica.get("infra"),
            "reason": replica.get("reason"),
            "used_by": replica.get("jobs", []),
        }
        for replica in state["replicas"] or []
    ]
    return {
        "name": state["name"],
        "status": ServiceStatus(state["status"]),
        "problem": state.get("problem"),
        "endpoint": state.get("endpoint"),
        "uptime": seconds(state.get("ready_since")),
        "version": state["version"],
        "active_versions": state["versions"] or [],
        "target_num_replicas": state["wanted"],
        "policy": state["scaling"],
        "load_balancing_policy": state.get("balancing"),
        "tls_encrypted": state.get("tls", False),
        "pool": state.get("pool", False),
        "replica_info": replicas,
    }


def _bucket(row: Json) -> records.StorageRecord:
    own = {"store": [row["store"]], "launched_at": seconds(row["updated"]), "last_use": row["command"]}
    return records.StorageRecord(**{**row, **own})


def _volume(row: Json) -> records.VolumeRecord:
    size = str(row["size_gb"]) if "size_gb" in row else None
    return records.VolumeRecord(
        **row, size=size, user_name=row["user"], launched_at=seconds(row["created"]), usedby_clusters=row.get("used_by", [])
    )


def _optimized(result: Json) -> Dag:
    with Dag() as dag:
        for entry in result["tasks"]:
            task = Task._from_document(_documents.load_all(entry["yaml"], as_tasks=True)[0])
            task.best_resources = Resources._of(entry["best"]["resources"])
    dag.name = result["name"] or None
    dag._edges = list(zip(dag.tasks, dag.tasks[1:]))
    return dag


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "tasks/optimize": _optimized,
    "requests/cancel": list,
    "clusters/launch": lambda done: (done["job_id"], _handle(done["handle"])),
    "clusters/exec": lambda done: (done["job_id"], _handle(done["handle"])),
    "clusters/start": lambda done: _handle(done["handle"]),
    "clusters/status": lambda rows: [_cluster(row) for row in rows],
    "clusters/endpoints": lambda ports: {int(port): address for port, address in ports.items()},
    "clusters/costs": lambda rows: [_cost(row) for row in rows],
    "queue/list": lambda rows: [records.ClusterJobRecord(**{**row, "status": JobStatus(row["status"])}) for row in rows],
    "queue/statuses": lambda rows: {row["id"]: JobStatus(row["status"]) if "status" in row else None for row in rows},
    "jobs/launch": lambda done: (list(done["ids"]), records.ResourceHandle(done["controller"])),
    "jobs/queue": _managed_jobs,
    "jobs/retry": lambda retries: {retry["id"]: retry["new_id"] for retry in retries or []},
    "jobs/wait": _worst_exit_code,
    "services/apply": lambda state: (state["name"], state.get("endpoint", "")) if state else None,
    "services/status": lambda states: [_service(state) for state in states],
    "volumes/list": lambda rows: [_volume(row) for row in rows or []],
    "storage/list": lambda rows: [_bucket(row) for row in rows or []],
    "infra/check": lambda checks: {check["title"]: check["enabled"] for check in checks},
    "infra/list": lambda names: list(names or []),
}
