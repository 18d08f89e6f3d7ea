"""States and choices. As in SkyPilot they are plain enums, which do not equal their text."""

from __future__ import annotations

import enum


class ClusterStatus(enum.Enum):
    """The state of a cluster."""

    INIT = "INIT"
    UP = "UP"
    STOPPED = "STOPPED"
    AUTOSTOPPING = "AUTOSTOPPING"
    PENDING = "PENDING"


class StatusRefreshMode(enum.Enum):
    """Whether `status` asks the providers. AUTO does, as FORCE does."""

    NONE = "NONE"
    AUTO = "AUTO"
    FORCE = "FORCE"


class JobStatus(enum.Enum):
    """The state of a job on a cluster's queue."""

    INIT = "INIT"
    PENDING = "PENDING"
    SETTING_UP = "SETTING_UP"
    RUNNING = "RUNNING"
    FAILED_DRIVER = "FAILED_DRIVER"
    SUCCEEDED = "SUCCEEDED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    CANCELLED = "CANCELLED"

    @classmethod
    def nonterminal_statuses(cls) -> list[JobStatus]:
        return [cls.INIT, cls.SETTING_UP, cls.PENDING, cls.RUNNING]

    def is_terminal(self) -> bool:
        return self not in self.nonterminal_statuses()

    def __lt__(self, other: JobStatus) -> bool:
        order = list(JobStatus)
        return order.index(self) < order.index(other)


class ManagedJobStatus(enum.Enum):
    """The state of a managed job, or of one of its tasks."""

    PENDING = "PENDING"
    DEPRECATED_SUBMITTED = "SUBMITTED"
    STARTING = "STARTING"
    RUNNING = "RUNNING"
    WINDING_DOWN = "WINDING_DOWN"
    RECOVERING = "RECOVERING"
    CANCELLING = "CANCELLING"
    SUCCEEDED = "SUCCEEDED"
    CANCELLED = "CANCELLED"
    FAILED = "FAILED"
    FAILED_SETUP = "FAILED_SETUP"
    FAILED_PRECHECKS = "FAILED_PRECHECKS"
    FAILED_NO_RESOURCE = "FAILED_NO_RESOURCE"
    FAILED_CONTROLLER = "FAILED_CONTROLLER"

    @classmethod
    def failure_statuses(cls) -> list[ManagedJobStatus]:
        return [cls.FAILED, cls.FAILED_SETUP, cls.FAILED_PRECHECKS, cls.FAILED_NO_RESOURCE, cls.FAILED_CONTROLLER]

    @classmethod
    def terminal_statuses(cls) -> list[ManagedJobStatus]:
        return [cls.SUCCEEDED, *cls.failure_statuses(), cls.CANCELLED]

    def is_terminal(self) -> bool:
        return self in self.terminal_statuses()

    def is_failed(self) -> bool:
        return self in self.failure_statuses()


class JobExitCode(enum.IntEnum):
    """How a job has ended, as the exit code of `aloft logs` says it."""

    SUCCEEDED = 0
    FAILED = 100
    NOT_FINISHED = 101
    NOT_FOUND = 102
    CANCELLED = 103

    @classmethod
    def from_job_status(cls, status: JobStatus | ManagedJobStatus | None) -> JobExitCode:
        if status is None:
            return cls.NOT_FOUND
        if not status.is_terminal():
            return cls.NOT_FINISHED
        return {"SUCCEEDED": cls.SUCCEEDED, "CANCELLED": cls.CANCELLED}.get(status.name, cls.FAILED)

    @classmethod
    def from_managed_job_status(cls, status: ManagedJobStatus | None) -> JobExitCode:
        return cls.from_job_status(status)


class ServiceStatus(enum.Enum):
    """The state of a service or a pool."""

    CONTROLLER_INIT = "CONTROLLER_INIT"
    REPLICA_INIT = "REPLICA_INIT"
    CONTROLLER_FAILED = "CONTROLLER_FAILED"
    READY = "READY"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    FAILED = "FAILED"
    FAILED_CLEANUP = "FAILED_CLEANUP"
    NO_REPLICA = "NO_REPLICA"


class ReplicaStatus(enum.Enum):
    """The state of a replica or a worker."""

    PENDING = "PENDING"
    PROVISIONING = "PROVISIONING"
    STARTING = "STARTING"
    READY = "READY"
    NOT_READY = "NOT_READY"
    SHUTTING_DOWN = "SHUTTING_DOWN"
    FAILED = "FAILED"
    FAILED_INITIAL_DELAY = "FAILED_INITIAL_DELAY"
    FAILED_PROBING = "FAILED_PROBING"
    FAILED_PROVISION = "FAILED_PROVISION"
    FAILED_CLEANUP = "FAILED_CLEANUP"
    PREEMPTED = "PREEMPTED"
    UNKNOWN = "UNKNOWN"


class ServiceComponent(enum.Enum):
    """The part of a service whose log is wanted."""

    CONTROLLER = "controller"
    LOAD_BALANCER = "load_balancer"
    REPLICA = "replica"


class UpdateMode(enum.Enum):
    """How a new version of a service or a pool takes over."""

    ROLLING = "rolling"
    BLUE_GREEN = "blue_green"


class AutostopWaitFor(enum.Enum):
    """What keeps a cluster from being idle."""

    JOBS_AND_SSH = "jobs_and_ssh"
    JOBS = "jobs"
    GPU = "gpu"
    NONE = "none"


class OptimizeTarget(enum.Enum):
    """What to make least. TIME differs from COST only for a task that has a time estimator."""

    COST = 0
    TIME = 1


class DagExecution(enum.Enum):
    """Whether a Dag is a pipeline or a job group."""

    SERIAL = "serial"
    PARALLEL = "parallel"


class StorageMode(enum.Enum):
    """How a bucket appears on the nodes."""

    MOUNT = "MOUNT"
    COPY = "COPY"
    MOUNT_CACHED = "MOUNT_CACHED"


class StoreType(enum.Enum):
    """Where a bucket is."""

    S3 = "S3"
    GCS = "GCS"
    AZURE = "AZURE"
    R2 = "R2"
    IBM = "IBM"
    OCI = "OCI"
    NEBIUS = "NEBIUS"
    COREWEAVE = "COREWEAVE"
    VASTDATA = "VASTDATA"
    HF = "HF"
    VOLUME = "VOLUME"


class DiskTier(enum.Enum):
    """How fast a boot disk is."""

    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    ULTRA = "ultra"
    BEST = "best"


class NetworkTier(enum.Enum):
    """How fast the network between nodes is."""

    STANDARD = "standard"
    BEST = "best"
