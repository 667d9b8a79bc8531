"""Stage timings and the progress bar. Library code announces stages; only a `Monitor` listens."""

import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import TextIO

BAR_WIDTH = 30
TERMINAL_DELAY = 1.0  # seconds, before the first bar
TERMINAL_INTERVAL = 0.1
LOG_INTERVAL = 10.0  # a batch log gets whole lines, and few of them


class Monitor:
    """Times the outermost stages and, once work has run long, draws a bar on `stream`."""

    def __init__(self, stream: TextIO | None = None, terminal: bool = False) -> None:
        self._stream = stream
        self._terminal = terminal
        self._drawn = False
        self.open_stages: list[str] = []
        self.stage_seconds: dict[str, float] = {}
        self.restart()

    def restart(self) -> None:
        self._started = time.perf_counter()
        self._next_draw = self._started + (TERMINAL_DELAY if self._terminal else LOG_INTERVAL)

    def seconds(self) -> dict[str, float]:
        return {**self.stage_seconds, "total": time.perf_counter() - self._started}

    def draw(self, fraction: float) -> None:
        now = time.perf_counter()
        if self._stream is None or now < self._next_draw:
            return
        self._next_draw = now + (TERMINAL_INTERVAL if self._terminal else LOG_INTERVAL)
        bar = ("#" * round(BAR_WIDTH * fraction)).ljust(BAR_WIDTH, ".")
        line = f"[{bar}] {fraction:4.0%} {now - self._started:4.0f} s  {': '.join(self.open_stages[:2])}"
        with suppress(OSError):  # a full log is no reason to lose the work
            self._stream.write(f"\r{line}\x1b[K" if self._terminal else f"{line}\n")
            self._stream.flush()
        self._drawn = True

    def erase(self) -> None:
        if self._stream and self._terminal and self._drawn:
            self._drawn = False
            self._stream.write("\r\x1b[K")
            self._stream.flush()


_monitor: ContextVar[Monitor | None] = ContextVar("monitor", default=None)


@contextmanager
def watched(monitor: Monitor) -> Iterator[Monitor]:
    token = _monitor.set(monitor)
    try:
        yield monitor
    finally:
        monitor.erase()
        _monitor.reset(token)


@contextmanager
def stage(name: str) -> Iterator[None]:
    """Name the work inside. An outermost stage is timed; one within it only labels the bar."""
    monitor = _monitor.get() or Monitor()
    if not (monitor.open_stages or monitor.stage_seconds):
        monitor.restart()  # what comes before the first stage is start-up
    monitor.open_stages.append(name)
    started = time.perf_counter()
    try:
        yield
    finally:
        monitor.open_stages.pop()
        if not monitor.open_stages:
            monitor.stage_seconds[name] = monitor.stage_seconds.get(name, 0) + time.perf_counter() - started


def advance(done: float, total: float) -> None:
    """Report how far the current stage has come."""
    if monitor := _monitor.get():
        monitor.draw(done / total)
