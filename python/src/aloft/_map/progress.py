"""Shows how far a map has got: as a bar in a notebook or on a terminal, and otherwise as an occasional line."""

from __future__ import annotations

import collections
import contextlib
import html
import os
import sys
import time
from typing import Any, NamedTuple, TextIO

from .statusline import StatusLine

_RATE_SECONDS = 60
_BAR_WIDTH = 20


class Figures(NamedTuple):
    """A map at one moment."""

    done: int
    total: int | None
    failed: int = 0
    retried: int = 0
    working: int = 0
    workers: int = 0
    # Waiting says why no worker is at work.
    waiting: str = ""


def _clock(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes // 60}:{minutes % 60:02}:{rest:02}" if minutes >= 60 else f"{minutes}:{rest:02}"


class Display:
    """Words the figures. By itself it shows nothing."""

    interval = float("inf")

    def __init__(self, title: str) -> None:
        self.title = title
        self._began = self._last_shown = time.monotonic()
        self._samples: collections.deque[tuple[float, int]] = collections.deque()

    def is_due(self) -> bool:
        """Reports whether it is time to call show."""
        return time.monotonic() - self._last_shown >= self.interval

    def show(self, figures: Figures) -> None:
        """Shows a map that is running."""
        now = self._last_shown = time.monotonic()
        parts = self._counts(figures)
        rate = self._rate(now, figures)
        if rate:
            parts.append(f"{rate:,.0f}/s" if rate >= 10 else f"{rate:.1f}/s" if rate >= 1 else f"{_clock(1 / rate)} each")
        if rate and figures.total and figures.total > figures.done:
            parts.append(f"{_clock((figures.total - figures.done) / rate)} left")
        parts.append(f"{figures.working} of {figures.workers} workers")
        if figures.waiting:
            parts.append(f"{figures.waiting} ({_clock(now - self._began)})")
        with contextlib.suppress(OSError, ValueError):  # A closed stream is no reason to lose the work.
            self._draw(figures, ", ".join(parts))

    def note(self, text: str) -> None:
        """Says something that stays."""
        with contextlib.suppress(OSError, ValueError):
            self._say(text)

    def close(self, figures: Figures) -> None:
        """Shows a map that has ended."""
        ending = "in" if figures.done == figures.total else "stopped after"
        with contextlib.suppress(OSError, ValueError):
            self._finish(figures, ", ".join([*self._counts(figures), f"{ending} {_clock(time.monotonic() - self._began)}"]))

    def _counts(self, figures: Figures) -> list[str]:
        done = f"{figures.done:,}" + ("" if figures.total is None else f" of {figures.total:,}") + " items"
        return [done, *(f"{count:,} {word}" for count, word in ((figures.failed, "failed"), (figures.retried, "retried")) if count)]

    def _rate(self, now: float, figures: Figures) -> float:
        """Returns the items a second of the last minute, or of the last few items if that is longer. The launch does not count."""
        samples = self._samples
        if not figures.working:
            samples.clear()
            return 0
        if not samples or samples[-1][1] != figures.done:
            samples.append((now, figures.done))
        while len(samples) > 10 and now - samples[0][0] > _RATE_SECONDS:
            samples.popleft()
        since, done = samples[0]
        return (figures.done - done) / (now - since) if now > since else 0

    def _draw(self, figures: Figures, text: str) -> None:
        pass

    def _say(self, text: str) -> None:
        pass

    def _finish(self, figures: Figures, text: str) -> None:
        self._draw(figures, text)


class Plain(Display):
    """Suits a log file."""

    interval = 30.0

    def __init__(self, title: str, stream: TextIO) -> None:
        super().__init__(title)
        self._stream = stream

    def _draw(self, figures: Figures, text: str) -> None:
        self._say(text)

    def _say(self, text: str) -> None:
        self._stream.write(f"{self.title}: {text}\n")
        self._stream.flush()


class Terminal(Display):
    """Keeps a bar on the last line."""

    interval = 0.1

    def __init__(self, title: str, line: StatusLine) -> None:
        super().__init__(title)
        self._line = line

    def _draw(self, figures: Figures, text: str) -> None:
        filled = min(_BAR_WIDTH, _BAR_WIDTH * figures.done // (figures.total or 1))
        bar = f" [{'=' * filled:{_BAR_WIDTH}}]" if figures.total else ":"
        self._line.draw(f"{self.title}{bar} {text}")

    def _say(self, text: str) -> None:
        self._line.print(f"{self.title}: {text}")

    def _finish(self, figures: Figures, text: str) -> None:
        with contextlib.closing(self._line):
            self._say(text)


class Notebook(Display):
    """Updates one output of the cell. It is plain HTML, which needs no widgets and stays in the saved notebook."""

    interval = 0.5

    def __init__(self, title: str, ipython_display: Any) -> None:
        super().__init__(title)
        self._notes: collections.deque[str] = collections.deque(maxlen=5)
        self._shown = self._bundle(Figures(0, None), "starting")
        self._handle = ipython_display(self._shown, raw=True, display_id=True)

    def _bundle(self, figures: Figures, text: str) -> dict[str, str]:
        amount = f' max="{figures.total}" value="{figures.done}"' if figures.total else ""
        notes = "".join(f'<div style="opacity: 0.7; white-space: pre-wrap">{html.escape(note)}</div>' for note in self._notes)
        bar = f'<progress style="width: 16em; vertical-align: middle"{amount}></progress>'
        line = f"<b>{html.escape(self.title)}</b> {bar} {html.escape(text)}"
        return {
            "text/html": f'<div style="font-variant-numeric: tabular-nums">{line}{notes}</div>',
            "text/plain": "\n".join([f"{self.title}: {text}", *self._notes]),
        }

    def _draw(self, figures: Figures, text: str) -> None:
        bundle = self._bundle(figures, text)
        if bundle != self._shown:
            self._shown = bundle
            self._handle.update(bundle, raw=True)

    def _say(self, text: str) -> None:
        self._notes.append(text)

    def _finish(self, figures: Figures, text: str) -> None:
        # A bar with no total would go on moving.
        self._draw(figures._replace(total=figures.total or figures.done or 1), text)


def choose(title: str) -> Display:
    """Returns the display that suits where this program runs."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    if hasattr(shell, "kernel"):
        return Notebook(title, sys.modules["IPython.display"].display)
    if sys.stderr is None:
        return Display(title)
    if sys.stderr.isatty() and os.environ.get("TERM") != "dumb" and not StatusLine.is_in_use():
        return Terminal(title, StatusLine())
    return Plain(title, sys.stderr)
