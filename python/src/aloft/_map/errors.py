"""Turns what a worker says of a failure into an exception."""

from __future__ import annotations

from aloft.exceptions import MapError, RemoteError

from .node.pickles import PYTHON, Raised


def remote_exception(body: bytes, where: str) -> Exception:
    """Returns the exception that a worker has sent, with the worker's traceback as its cause."""
    raised = Raised.decode(body)
    error = raised.rebuild()
    if error is None or isinstance(error, StopIteration):  # That one would end the caller's loop.
        error = RemoteError(raised.summary)
    error.__cause__ = RemoteError(f"{where}{_versions(raised)}\n{raised.traceback}")
    return error


def load_failure(body: bytes, job_id: int) -> MapError:
    """Returns the error of a worker that could not import the function."""
    raised = Raised.decode(body)
    problem = f"job {job_id} could not load the function{_versions(raised)}: {raised.summary}"
    if raised.summary.startswith(("ModuleNotFoundError", "ImportError")):
        problem += "\nInstall what it needs with `setup`, or name another interpreter with `python`."
    elif raised.python != PYTHON and "SyntaxError" in raised.summary:
        problem += f'\nTo run the same version there, pass python="uv run --no-project --python {PYTHON} python".'
    error = MapError(problem)
    if raised.traceback:
        error.__cause__ = RemoteError(f"in job {job_id}\n{raised.traceback}")
    return error


def _versions(raised: Raised) -> str:
    return "" if raised.python == PYTHON else f" (Python {raised.python} there, {PYTHON} here)"
