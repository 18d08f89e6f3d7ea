"""A process that cancels a map's jobs when the program ends without having done so, even by SIGKILL."""

from __future__ import annotations

import contextlib
import os
import subprocess
import weakref

# It reads a line if all is well, and otherwise only the end of its input. The second try is for a submission that was on its way.
_SCRIPT = 'read -r _ || { "$@"; sleep 2; "$@"; }'
_WAIT_SECONDS = 20

_guards: weakref.WeakSet[Guard] = weakref.WeakSet()


class Guard:
    """Runs a command once its input closes."""

    def __init__(self, command: list[str]) -> None:
        self._process = subprocess.Popen(
            ["/bin/sh", "-c", _SCRIPT, "aloft-map-guard", *command],
            bufsize=0,
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        _guards.add(self)

    def close(self, *, run_command: bool) -> None:
        """Ends the process, which first runs its command if told to."""
        with contextlib.suppress(subprocess.TimeoutExpired):
            self._process.communicate(b"" if run_command else b"\n", _WAIT_SECONDS)

    def _disown(self) -> None:
        if self._process.stdin:
            self._process.stdin.close()


def _disown_all() -> None:
    """Keeps a forked child, which may outlive its parent, from holding the input open."""
    for guard in _guards:
        guard._disown()


os.register_at_fork(after_in_child=_disown_all)
