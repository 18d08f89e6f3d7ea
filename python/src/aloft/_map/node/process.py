"""A supervisor's handle on one runner."""

from __future__ import annotations

import contextlib
import os
import signal
import socket
import subprocess
import sys

from .frames import Channel

_GPU_VARIABLES = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES")


def share_of_gpus(devices: list[str], rank: int, processes: int) -> list[str]:
    """Divides a worker's GPUs among its processes. Processes share a GPU only if they outnumber the GPUs."""
    first = rank * len(devices) // processes
    return devices[first : max(first + 1, (rank + 1) * len(devices) // processes)]


class Process:
    """A runner, and what it is doing."""

    def __init__(self, archive: str, rank: int, processes: int) -> None:
        self.rank = rank
        self.item: int | None = None
        # These count CODE frames.
        self.sent = self.loaded = 0
        env = {**os.environ, "ALOFT_MAP_WORKER": "1"}
        for name in _GPU_VARIABLES:
            if env.get(name):
                env[name] = ",".join(share_of_gpus(env[name].split(","), rank, processes))
        ours, theirs = socket.socketpair()
        with theirs:
            command = [sys.executable, archive, "run", str(theirs.fileno())]
            self._child = subprocess.Popen(command, stdin=subprocess.DEVNULL, env=env, pass_fds=[theirs.fileno()])
        ours.setblocking(False)
        self.channel = Channel(ours)

    @property
    def is_free(self) -> bool:
        """Whether it could start an item now."""
        return self.item is None and self.loaded == self.sent

    def has_exited(self) -> bool:
        """Reports an exit that the socket does not show, because a child of the runner has it open too."""
        return self._child.poll() is not None

    def end(self, grace: float) -> int:
        """Gives it some seconds to exit, kills what is left of it, and returns its exit code."""
        self.channel.socket.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._child.wait(grace)
        with contextlib.suppress(OSError):
            os.killpg(self._child.pid, signal.SIGKILL)
        self._child.kill()
        return self._child.wait()


def describe_exit(code: int) -> str:
    """Completes the sentence "The process ..."."""
    if code >= 0:
        return f"exited with code {code}"
    if code == -signal.SIGKILL:
        return "was killed by SIGKILL, as happens when memory runs out"
    names = {member.value: member.name for member in signal.Signals}
    return f"was killed by {names.get(-code, f'signal {-code}')}"
