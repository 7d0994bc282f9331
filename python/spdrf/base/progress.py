"""What a command says while it works: lines, bars, and a run's table with a row a pace."""

import sys
import time
from collections.abc import Iterable, Iterator
from contextvars import ContextVar
from pathlib import Path
from types import TracebackType
from typing import Never

from tqdm import tqdm

from spdrf.base.files import Json

SECONDS_BETWEEN_LINES = 10.0
COLUMNS = "{:>4}  {:<11} {:>4} {:>8} {:>7} {:>6} {:>7} {:>7} {:>6} {:>7} {:>8}"


_listening: ContextVar["Progress | None"] = ContextVar("progress", default=None)


def say(text: str) -> None:
    """To the Progress that has been entered, if any."""
    if listener := _listening.get():
        listener.say(text)


def tracked[Item](items: Iterable[Item], total: int, what: str) -> Iterator[Item]:
    """With a bar on a terminal, and a line now and then for a log file."""
    listener, started = _listening.get(), time.monotonic()
    said_at, hidden = started, (listener and listener.quiet) or None
    for done, item in enumerate(tqdm(items, what, total, leave=False, disable=hidden), 1):
        yield item
        if listener and _line_is_due(now := time.monotonic(), started, said_at):
            said_at, left = now, tqdm.format_interval((now - started) / done * (total - done))
            listener.say_without_a_bar(f"{what}: {done} of {total}, {left} left")


def _line_is_due(now: float, started: float, said_at: float) -> bool:
    """They grow rarer, so that long work has few."""
    return now - said_at >= max(SECONDS_BETWEEN_LINES, (now - started) / 4)


def digits_for(error: float | None) -> str:
    """The format for errors of about that size."""
    return ".3f" if (error or 1) >= 0.1 else ".3g"


def _number(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)


class Progress:
    def __init__(self, quiet: bool) -> None:
        self.quiet = quiet
        self._bar: tqdm[Never] | None = None
        self._steps_left = self._steps_done = 0
        self._started = self._said_at = 0.0
        self._shows_paces = True
        self._log: Path | None = None
        self._unrecorded: list[str] = []

    def __enter__(self) -> "Progress":
        self._token = _listening.set(self)
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        _listening.reset(self._token)
        if self._bar is not None:
            self._bar.close()

    def log_to(self, path: Path) -> None:
        """Keep all that is said in this file too, starting with what has been said so far."""
        if path == self._log:
            return
        self._log = path
        self.record(time.strftime("%Y-%m-%d %H:%M:%S"), first=True)

    def record(self, text: str, first: bool = False) -> None:
        self._unrecorded.insert(0 if first else len(self._unrecorded), text + "\n")
        if self._log:
            with self._log.open("a", encoding="utf-8", errors="replace") as file:
                file.writelines(self._unrecorded)
            self._unrecorded.clear()

    def say(self, text: str) -> None:
        self.record(text)
        if not self.quiet:
            with tqdm.external_write_mode():
                print(text, flush=True)

    def begin(self, steps: int, shows_paces: bool) -> None:
        """Unless it shows the paces' rows, they go only to the log."""
        self._shows_paces = shows_paces
        headings = "fold method pace selected lambda capped val.MAE MAE CS(5) time ETA"
        self._say_row("\n" + COLUMNS.format(*headings.split()))
        self._steps_left = steps
        self._started = self._said_at = time.monotonic()
        self._bar = tqdm(total=steps, unit=" steps", disable=self.quiet or None, leave=False)

    def advance(self, steps: int) -> None:
        self._steps_done += steps
        self._steps_left -= steps
        if self._bar is not None:
            self._bar.update(steps)
        now = time.monotonic()
        if _line_is_due(now, self._started, self._said_at) and not self._shows_paces:
            self._said_at, total = now, max(self._steps_done + self._steps_left, 1)
            self.say_without_a_bar(
                f"training: {self._steps_done / total:.0%} done, {self._time_left()} left"
            )

    def say_without_a_bar(self, text: str) -> None:
        (self.record if sys.stdout.isatty() else self.say)(text)

    def _time_left(self) -> str:
        if not self._steps_done:
            return "-"
        seconds_a_step = (time.monotonic() - self._started) / self._steps_done
        return tqdm.format_interval(seconds_a_step * self._steps_left)

    def _say_row(self, text: str) -> None:
        (self.say if self._shows_paces else self.record)(text)

    def show(self, fold: int, method: str, row: Json) -> None:
        self._say_row(
            COLUMNS.format(
                fold,
                method,
                row["pace"],
                f"{row['share']:.0%}",
                _number(row["lambda"], "{:.2f}"),
                row["capped"],
                *(
                    _number(row.get(x), f"{{:{digits_for(row.get(x))}}}")
                    for x in ("validation_mae", "mae")
                ),
                _number(row.get("cs5"), "{:.1f}%"),
                f"{row['seconds']:.1f}s",
                self._time_left(),
            )
        )
