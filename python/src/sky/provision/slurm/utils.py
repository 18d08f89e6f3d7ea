"""Admin policies import SkyPilot's sky.provision.slurm.utils, which aloft lacks. Each of its names says so."""

from typing import NoReturn

from aloft import _unsupported


def __getattr__(name: str) -> NoReturn:
    if name.startswith("_"):
        raise AttributeError(name)
    _unsupported.refuse(f"{__name__}.{name}")
