"""Lets a managed job tell aloft how far it has got, which makes its deadline surer and its cost lower."""

from __future__ import annotations

import os

from aloft import exceptions


def report_progress(done: float, total: float = 1, *, checkpoint: bool = False, size_gb: float | None = None) -> None:
    """Says that `done` of `total` is done, and with `checkpoint` that it is saved where it outlasts the machines.

    `size_gb` is the checkpoint's size. Outside a managed job, and if the disk is full, the call does nothing.
    """
    if not (0 <= done <= total and 0 < total < float("inf")):
        raise exceptions.InvalidRequestError(f"report_progress: done must be from 0 to total, and {done} of {total} is not")
    if size_gb is not None and not (checkpoint and size_gb >= 0):
        raise exceptions.InvalidRequestError("report_progress: size_gb is a number from 0, and goes with checkpoint=True")
    words = ["checkpoint" if checkpoint else "progress", repr(float(done) / float(total))]
    if size_gb is not None:
        words.append(f"{float(size_gb)}GB")
    try:
        with open(os.environ.get("ALOFT_PROGRESS_FILE") or os.devnull, "a", encoding="ascii") as file:
            file.write(" ".join(words) + "\n")
    except OSError:
        pass  # a report is not worth the job
