"""Refuses, by name, what SkyPilot has and aloft does not."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import NoReturn

from aloft.exceptions import NotSupportedError

# The command line has these names for what the SDK calls otherwise.
_SLIPS = {("Resources", "gpus"): "use accelerators", ("launch", "cluster"): "use cluster_name"}


def refuse(name: str, advice: str = "") -> NoReturn:
    raise NotSupportedError(f"aloft does not support {name}" + (f"; {advice}" if advice else ""))


def refuse_arguments(function: str, arguments: Mapping[str, object]) -> None:
    """Refuses the arguments that a function does not declare. SkyPilot's private ones pass while they are off."""
    for name, value in arguments.items():
        if value or not name.startswith("_"):
            refuse(f"the argument {name} of {function}", _SLIPS.get((function, name), ""))


def module_getattr(module: str, functions: Mapping[str, str]) -> Callable[[str], object]:
    """Returns a module's __getattr__. It maps a name to advice. Such a name can be imported, and fails when it is called."""

    def get(name: str) -> object:
        if name not in functions:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        return lambda *_args, **_kwargs: refuse(f"{module}.{name}", functions[name])

    return get


# These are the functions of SkyPilot's client that aloft lacks, each with what to use instead.
FUNCTIONS = {
    "api_server_logs": "the logs are under ~/.aloft/server",
    "create_debug_dump": "run `aloft debug-dump`",
    "dashboard": "run `aloft dashboard`",
    "download_debug_dump": "run `aloft debug-dump`",
    "get_user_workspace": "read api_info().user.workspace",
    "kubernetes_label_gpus": "run `aloft gpus label`",
    "kubernetes_node_info": "run `aloft gpus list -o json`",
    "list_accelerator_counts": "run `aloft gpus list -o json`",
    "list_accelerators": "run `aloft gpus list -o json`",
    "local_down": "run `aloft local down`",
    "local_up": "run `aloft local up`",
    "realtime_kubernetes_gpu_availability": "run `aloft gpus list -o json`",
    "realtime_slurm_gpu_availability": "run `aloft gpus list -o json`",
    "set_preferred_workspace": "run `aloft workspace use`",
    "slurm_node_info": "",
    "ssh_down": "run `aloft ssh down`",
    "ssh_up": "run `aloft ssh up`",
    "status_kubernetes": "run `aloft status --kubernetes`",
    "tail_autostop_logs": "run `aloft logs --hook stop`",
    "tail_hook_logs": "run `aloft logs --hook`",
    "tail_provision_logs": "run `aloft logs --provision`",
    "validate": "call the validate method of a Task or a Dag",
    "workspaces": "run `aloft workspace info`",
}
