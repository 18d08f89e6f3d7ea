"""Puts the aloft program among the wheel's scripts. `make wheel` builds the program, and sets the variables."""

from __future__ import annotations

import os
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

# The program is static, so on Linux it runs with any C library. The version of macOS is the oldest that Go supports.
TAGS = {
    "linux-amd64": "manylinux_2_17_x86_64.manylinux2014_x86_64.musllinux_1_1_x86_64",
    "linux-arm64": "manylinux_2_17_aarch64.manylinux2014_aarch64.musllinux_1_1_aarch64",
    "darwin-amd64": "macosx_12_0_x86_64",
    "darwin-arm64": "macosx_12_0_arm64",
}


class ProgramHook(BuildHookInterface[Any]):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        if version == "editable":  # ALOFT_BINARY then names the program
            return
        if "ALOFT_WHEEL_PROGRAM" not in os.environ:
            raise RuntimeError("the wheel holds a Go program; build it with `make wheel`")
        build_data["shared_scripts"] = {os.environ["ALOFT_WHEEL_PROGRAM"]: "aloft"}
        build_data["tag"] = "py3-none-" + TAGS[os.environ["ALOFT_WHEEL_PLATFORM"]]
        build_data["extra_metadata"] = {os.path.join(self.root, "..", "LICENSE"): "LICENSE"}
        build_data["pure_python"] = False


VERSION = os.environ.get("ALOFT_WHEEL_VERSION", "0.0.0")
