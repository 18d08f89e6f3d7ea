"""Runs AI jobs on any infrastructure.

    import aloft

    task = aloft.Task(run="nvidia-smi", resources=aloft.Resources(accelerators="H100:1"))
    job_id, _ = aloft.stream_and_get(aloft.launch(task, cluster_name="dev"))
    aloft.tail_logs("dev", job_id)
    aloft.get(aloft.down("dev"))

Importing it starts nothing.
"""

from typing import TYPE_CHECKING

from aloft import _clash, _unsupported
from aloft import backends as backends
from aloft import clouds as clouds
from aloft import config as config
from aloft import core as core
from aloft import exceptions as exceptions
from aloft import jobs as jobs
from aloft import serve as serve
from aloft import volumes as volumes
from aloft.admin_policy import AdminPolicy, AdminPolicyRequestName, MutatedUserRequest, RequestOptions, UserRequest
from aloft.clouds import (
    AWS,
    CLOUD_REGISTRY,
    DO,
    GCP,
    IBM,
    OCI,
    SCP,
    SSH,
    Azure,
    Cloud,
    Cudo,
    Fluidstack,
    Hyperbolic,
    K8s,
    Kubernetes,
    Lambda,
    Local,
    Mithril,
    Nebius,
    Paperspace,
    PrimeIntellect,
    RunPod,
    Seeweb,
    Shadeform,
    Slurm,
    Vast,
    Verda,
    Vsphere,
    Yotta,
)
from aloft.clusters import (
    autostop,
    cancel,
    cost_report,
    down,
    download_logs,
    endpoints,
    exec,
    job_status,
    launch,
    queue,
    start,
    status,
    stop,
    storage_delete,
    storage_ls,
    tail_logs,
)
from aloft.config import Config, reload_config
from aloft.dag import Dag, load_dag_from_yaml, load_dag_from_yaml_str
from aloft.enums import (
    AutostopWaitFor,
    ClusterStatus,
    DagExecution,
    JobExitCode,
    JobStatus,
    ManagedJobStatus,
    OptimizeTarget,
    StatusRefreshMode,
    StorageMode,
    StoreType,
)
from aloft.optimizer import Optimizer, optimize
from aloft.progress import report_progress
from aloft.requests import RequestId, api_cancel, api_status, get, stream_and_get
from aloft.resources import Resources
from aloft.server import api_info, api_login, api_logout, api_start, api_stop, check, enabled_clouds
from aloft.storage import Storage
from aloft.task import Task
from aloft.volumes import Volume

__all__ = [
    "AWS",
    "CLOUD_REGISTRY",
    "DO",
    "GCP",
    "IBM",
    "OCI",
    "SCP",
    "SSH",
    "AdminPolicy",
    "AdminPolicyRequestName",
    "AutostopWaitFor",
    "Azure",
    "Cloud",
    "ClusterStatus",
    "Config",
    "Cudo",
    "Dag",
    "DagExecution",
    "Fluidstack",
    "Hyperbolic",
    "JobExitCode",
    "JobStatus",
    "K8s",
    "Kubernetes",
    "Lambda",
    "Local",
    "ManagedJobStatus",
    "Mithril",
    "MutatedUserRequest",
    "Nebius",
    "OptimizeTarget",
    "Optimizer",
    "Paperspace",
    "PrimeIntellect",
    "RequestId",
    "RequestOptions",
    "Resources",
    "RunPod",
    "Seeweb",
    "Shadeform",
    "Slurm",
    "StatusRefreshMode",
    "Storage",
    "StorageMode",
    "StoreType",
    "Task",
    "UserRequest",
    "Vast",
    "Verda",
    "Volume",
    "Vsphere",
    "Yotta",
    "api_cancel",
    "api_info",
    "api_login",
    "api_logout",
    "api_start",
    "api_status",
    "api_stop",
    "autostop",
    "cancel",
    "check",
    "cost_report",
    "down",
    "download_logs",
    "enabled_clouds",
    "endpoints",
    "exec",
    "get",
    "job_status",
    "launch",
    "load_dag_from_yaml",
    "load_dag_from_yaml_str",
    "optimize",
    "queue",
    "reload_config",
    "report_progress",
    "start",
    "status",
    "stop",
    "storage_delete",
    "storage_ls",
    "stream_and_get",
    "tail_logs",
]

_clash.warn()

if TYPE_CHECKING:
    from aloft import aio as aio
    from aloft._map.api import map as map

    __version__: str
else:

    def __getattr__(name: str) -> object:
        if name == "aio":
            import importlib

            return importlib.import_module("aloft.aio")
        if name == "map":  # It is not in __all__, where it would hide Python's own.
            import importlib

            return importlib.import_module("aloft._map.api").map
        if name == "__version__":
            import importlib.metadata

            return importlib.metadata.version("aloft")
        return _unsupported.module_getattr(__name__, _unsupported.FUNCTIONS)(name)
