"""Finds the aloft program that was installed with this package."""

from __future__ import annotations

import os
import sys
from collections.abc import Iterator

from aloft import exceptions

VARIABLE = "ALOFT_BINARY"


def find() -> str:
    """Returns the program's absolute path. It never searches PATH, where another version may be."""
    if named := os.environ.get(VARIABLE):
        return os.path.abspath(named)
    for path in _candidates():
        if os.path.isfile(path):
            return path
    raise exceptions.ApiServerConnectionError(
        f"the aloft program is missing from this installation; install the wheel again, or set {VARIABLE} to its path"
    )


def _candidates() -> Iterator[str]:
    # The folder of packages is PREFIX/lib/pythonX.Y/site-packages, or the target of `pip install --target`.
    packages = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
    yield os.path.join(packages, "bin", "aloft")
    yield os.path.normpath(os.path.join(packages, "..", "..", "..", "bin", "aloft"))
    import sysconfig

    yield os.path.join(sysconfig.get_path("scripts"), "aloft")
    yield os.path.join(os.path.dirname(sys.executable), "aloft")


def run(*args: str, stdin: str | None = None) -> None:
    """Runs a command that talks to the user. Secrets go in stdin, and never in args."""
    import subprocess

    done = subprocess.run([find(), *args], input=stdin, stderr=subprocess.PIPE if stdin else None, text=True, check=False)
    if done.returncode != 0:
        raise exceptions.CommandError(done.returncode, " ".join(["aloft", *args]), (done.stderr or "").strip())
