"""Times each stage of a run on generated files with Morph II's names, at several sizes.

scale.py FOLDER [COUNT...]

Each stage runs in a process of its own, so that its peak memory is its own.
"""

import multiprocessing
import resource
import shutil
import sys
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np

import spdrf
from spdrf.data import images, synthetic
from spdrf.data.inventory import take_inventory
from spdrf.run.run_folder import RunFolder
from spdrf.stats import selection
from spdrf.stats.wrong_labels import find_wrong_labels

MORPH_IMAGES, IMAGES_A_PERSON, SIDE = 55134, 4, 36


def generate(folder: Path, count: int) -> None:
    drawn, random = list(synthetic.synthetic_faces(SIDE, 0)), np.random.default_rng(0)
    (folder / "Album2").mkdir(parents=True)
    for row in range(count):
        face, (person, number) = drawn[row % len(drawn)], divmod(row, IMAGES_A_PERSON)
        # Blotches keep these from being copies of each other.
        blotches = images.resize(random.integers(0, 256, (9, 9, 3), np.uint8), SIDE)
        data = images.jpeg(face.image // 2 + blotches // 2)
        (folder / f"Album2/{person:06d}_{number}M{face.label:02.0f}.JPG").write_bytes(data)


def prepare(folder: Path) -> None:
    take_inventory(spdrf.prepare(folder / "Album2", folder / "faces.h5", "none", SIDE))


def train(folder: Path) -> None:
    spdrf.train(
        folder / "faces.h5",
        "demo",
        folder / "run",
        methods="drf,sp-capped",
        protocol="random",
        fold=0,
        report=False,
        quiet=True,
    )


def score(folder: Path) -> None:
    spdrf.Model(folder / "run").score(folder / "faces.h5")


def select(folder: Path) -> None:
    pace = RunFolder(folder / "run").pace("drf", 0, 0)
    scores = pace.scores()
    log_epsilon = selection.log_epsilon_for_share(scores.log_likelihood, 0.02)
    capped = selection.capped_by(scores.log_likelihood, log_epsilon)
    selection.take_best(scores.log_likelihood, 0.5, capped)
    find_wrong_labels(pace.column("given_label").astype(np.float64), scores.age)


def report(folder: Path) -> None:
    spdrf.report(folder / "run")


def measure(stage: Callable[[Path], None], folder: Path) -> str:
    started = time.perf_counter()
    stage(folder)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return f"{time.perf_counter() - started:.3g} s, {peak_mb:.0f} MB"


def main(parent: str, *counts: str) -> None:
    stages = prepare, train, score, select, report
    print("| Images |", " | ".join(stage.__name__ for stage in stages), "|")
    for count in map(int, counts or (MORPH_IMAGES, 10 * MORPH_IMAGES)):
        folder = Path(parent, f"scale-{count}")
        generate(folder, count)
        context = multiprocessing.get_context("spawn")
        with ProcessPoolExecutor(1, context, max_tasks_per_child=1) as pool:
            cells = [pool.submit(measure, stage, folder).result() for stage in stages]
        print(f"| {count:,} |", " | ".join(cells), "|", flush=True)
        shutil.rmtree(folder)


if __name__ == "__main__":
    main(*sys.argv[1:])
