"""The names that SkyPilot has in sky.sky_logging. aloft logs to the logger `aloft`."""

from __future__ import annotations

import contextlib
import logging
from collections.abc import Iterator

from aloft import _output

DEBUG, INFO, WARNING, ERROR, CRITICAL = logging.DEBUG, logging.INFO, logging.WARNING, logging.ERROR, logging.CRITICAL


def init_logger(name: str) -> logging.Logger:
    return logging.getLogger(name)


@contextlib.contextmanager
def silent() -> Iterator[None]:
    """Keeps this thread's requests from printing their progress."""
    before = _output.is_silent.set(True)
    try:
        yield
    finally:
        _output.is_silent.reset(before)


def is_silent() -> bool:
    return _output.is_silent.get()
