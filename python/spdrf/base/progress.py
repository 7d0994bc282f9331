"""The table that a run prints, a row a pace, and its progress bar."""

import time
from types import TracebackType
from typing import Never

from tqdm import tqdm

from spdrf.base.files import Json

COLUMNS = "{:>4}  {:<11} {:>4} {:>8} {:>7} {:>6} {:>7} {:>7} {:>6} {:>7} {:>8}"


def _number(value: float | None, pattern: str) -> str:
    return "-" if value is None else pattern.format(value)


class Progress:
    def __init__(self, quiet: bool) -> None:
        self._quiet = quiet
        self._bar: tqdm[Never] | None = None
        self._steps_left = self._steps_done = 0
        self._started = 0.0

    def __enter__(self) -> "Progress":
        return self

    def __exit__(self, kind: type | None, error: object, trace: TracebackType | None) -> None:
        if self._bar is not None:
            self._bar.close()

    def say(self, text: str) -> None:
        if not self._quiet:
            with tqdm.external_write_mode():
                print(text, flush=True)

    def begin(self, steps: int) -> None:
        headings = "fold method pace selected lambda capped val.MAE MAE CS(5) time ETA"
        self.say("\n" + COLUMNS.format(*headings.split()))
        self._steps_left, self._started = steps, time.monotonic()
        self._bar = tqdm(total=steps, unit=" steps", disable=self._quiet or None, leave=False)

    def advance(self, steps: int) -> None:
        self._steps_done += steps
        self._steps_left -= steps
        if self._bar is not None:
            self._bar.update(steps)

    def show(self, fold: int, method: str, row: Json) -> None:
        eta = "-"
        if self._steps_done:
            seconds_a_step = (time.monotonic() - self._started) / self._steps_done
            eta = tqdm.format_interval(seconds_a_step * self._steps_left)
        self.say(
            COLUMNS.format(
                fold,
                method,
                row["pace"],
                f"{row['share']:.0%}",
                _number(row["lambda"], "{:.2f}"),
                row["capped"],
                _number(row.get("validation_mae"), "{:.3f}"),
                _number(row.get("mae"), "{:.3f}"),
                _number(row.get("cs5"), "{:.1f}%"),
                f"{row['seconds']:.1f}s",
                eta,
            )
        )
