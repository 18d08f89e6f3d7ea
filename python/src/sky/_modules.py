"""Gives a module of `sky` the attributes that SkyPilot's has once it is imported."""

from __future__ import annotations

import importlib
import sys

from aloft import _unsupported

_JOBS = {
    "dashboard": "run `aloft jobs dashboard`",
    "download_logs_streaming": "call download_logs",
    "pool_sync_down_logs": "call pool_tail_logs with a file as its output_stream",
}
_SERVE = {"sync_down_logs": "call tail_logs with a file as its output_stream"}
_LACKING = {
    "sky": _unsupported.FUNCTIONS,
    "sky.client.sdk": _unsupported.FUNCTIONS,
    "sky.jobs": _JOBS,
    "sky.jobs.client.sdk": _JOBS,
    "sky.serve": _SERVE,
    "sky.serve.client.sdk": _SERVE,
}


def complete(module: str) -> None:
    """Has a module import its submodules on first use, and refuse by name the functions that aloft lacks."""
    lacking = _unsupported.module_getattr(module, _LACKING.get(module, {}))

    def get(name: str) -> object:
        if (module, name) == ("sky", "map"):
            return importlib.import_module("aloft").map
        if not name.startswith("_"):
            try:
                return importlib.import_module(f"{module}.{name}")
            except ModuleNotFoundError as error:
                if error.name != f"{module}.{name}":
                    raise
        return lacking(name)

    vars(sys.modules[module])["__getattr__"] = get
