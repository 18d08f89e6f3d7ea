"""aloft has no sky.batch. Each of its names says so."""

from typing import NoReturn

from aloft import _unsupported


def __getattr__(name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    _unsupported.refuse(f"sky.batch.{name}", "call aloft.map, or jobs.launch with a pool")
