"""Times contenders in turn, each in its own process, so that they share no library or thread."""

import json
import statistics
import subprocess
import time
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from pathlib import Path

from workload import Workload

SECONDS_A_ROUND = 0.6


@dataclass(frozen=True)
class Contender:
    python: str
    script: str
    work: Workload


@dataclass(frozen=True)
class Result:
    seconds: float  # A step's, as the median of the rounds.
    peak_bytes: int


def _ask(process: "subprocess.Popen[str]", steps: int) -> tuple[float, int]:
    assert process.stdin and process.stdout
    print(steps, file=process.stdin, flush=True)
    answer = process.stdout.readline().split()
    if not answer:
        raise SystemExit(f"a contender failed: {process.args!r}")
    return float(answer[0]), int(answer[1])


def race(contenders: Sequence[Contender], rounds: int) -> list[Result]:
    with ExitStack() as stack:
        processes, steps = [], []
        for contender in contenders:  # One at a time: each tunes itself by the clock.
            script = Path(__file__).with_name(contender.script)
            command = [contender.python, str(script), json.dumps(asdict(contender.work))]
            process = subprocess.Popen(
                command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
            )
            processes.append(stack.enter_context(process))
            seconds = _ask(process, 1)[0]  # Also waits for its set-up.
            if seconds < SECONDS_A_ROUND:  # A step can take longer than the part that it reports.
                started = time.perf_counter()
                _ask(process, 1)
                seconds = time.perf_counter() - started
            steps.append(max(1, round(SECONDS_A_ROUND / seconds)))
        answers = [list(map(_ask, processes, steps)) for _ in range(rounds)]
    return [
        Result(statistics.median(seconds for seconds, _ in own), own[-1][1])
        for own in zip(*answers, strict=True)
    ]
