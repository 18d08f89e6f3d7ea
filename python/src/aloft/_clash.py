"""Notices a SkyPilot that is installed in the same place, since both write the package `sky` and the command `sky`."""

from __future__ import annotations

import os
import warnings


def describe() -> str | None:
    folder = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "sky")
    if not os.path.exists(os.path.join(folder, "global_user_state.py")):  # only SkyPilot has it
        return None
    return (
        f"SkyPilot and aloft are both installed here, and each overwrites the other's package `sky` ({folder}) and its command `sky`. "
        "To keep aloft, run `pip uninstall skypilot skypilot-nightly`, and then install aloft's wheel again with --force-reinstall. "
        "`import aloft` and the command `aloft` work either way."
    )


def warn() -> None:
    if clash := describe():
        warnings.warn(clash, stacklevel=3)
