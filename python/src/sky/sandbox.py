"""aloft has no sky.sandbox. Each of its names says so."""

from typing import NoReturn

from aloft import _unsupported


def __getattr__(name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    _unsupported.refuse(f"sky.sandbox.{name}", "launch a cluster, and call exec")
