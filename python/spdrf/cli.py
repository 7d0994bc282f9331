"""The `spdrf` command."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from spdrf import experiment, preparation, timing
from spdrf.backend import ENGINES, PRECISIONS, Hardware
from spdrf.errors import SpdrfError
from spdrf.run_folder import METHODS
from spdrf.splits import PROTOCOLS

PATH = click.Path(path_type=Path)


class Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except (SpdrfError, OSError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error


def hardware_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in (
        click.option("--precision", type=click.Choice(PRECISIONS), help="[default: fp32]"),
        click.option(
            "--engine",
            type=click.Choice(ENGINES),
            help="caffe runs Caffe's own code, the reference.  [default: fast]",
        ),
        click.option("--gpu", type=int, metavar="N", help="Run on GPU N.  [default: the CPU]"),
    ):
        command = option(command)
    return command


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spdrf-caffe")
def main() -> None:
    """Self-Paced Deep Regression Forests for facial age estimation."""


@main.command()
@click.argument("source", type=PATH)
@click.option("--out", type=PATH, required=True, help="The faces.h5 to write.")
@click.option(
    "--align", type=click.Choice(preparation.ALIGNMENTS), default="auto", show_default=True
)
@click.option("--size", default=preparation.DEFAULT_SIDE, show_default=True, help="In pixels.")
def prepare(source: Path, out: Path, align: str, size: int) -> None:
    """Cut the faces of SOURCE: FG-NET's or UTKFace's folder, or a list of `path age`."""
    faces = preparation.prepare(source, out, align, size)
    people = len(set(faces.subjects) - {""})
    click.echo(
        f"Wrote {len(faces)} faces to {out}: "
        f"ages {faces.labels.min():g} to {faces.labels.max():g}, "
        f"{people or 'unknown'} people, {len(faces) - len(set(faces.photos))} repeated photographs"
    )


@main.command()
@click.option("--data", type=PATH, help="A data set or faces.h5.  [default: synthetic faces]")
@click.option("--recipe", metavar="NAME|FOLDER", help="demo, vgg16_frozen, vgg_face, or a folder.")
@click.option("--out", type=PATH, help="The run's folder; a rerun resumes.  [default: runs/RECIPE]")
@click.option(
    "--weights", metavar="FILE|hf:REPO", help="Starting weights.  [default: the recipe's]"
)
@click.option("--method", default=",".join(METHODS), show_default=True)
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS),
    help="How to hold out test faces.  [default: the first of five folds by subject]",
)
@click.option("--folds", type=int, metavar="K", help="For subject and random.  [default: 5]")
@click.option("--fold", type=int, metavar="N", help="Run only this fold, counted from 0.")
@click.option("--seed", default=0, show_default=True)
@click.option("--label-noise", type=float, metavar="SHARE", help="Randomise training labels.")
@hardware_options
def train(
    method: str, gpu: int | None, engine: str | None, precision: str | None, **options: Any
) -> None:
    """Pre-train, then train pace by pace, and test. With no options: the demo."""
    experiment.train(methods=method, hardware=Hardware(gpu, engine, precision), **options)


@main.command()
@click.argument("net", type=PATH)
@click.option("--iterations", type=click.IntRange(1), default=10, show_default=True)
@click.option("--forward-only", is_flag=True, help="Time the TEST net's forward pass.")
@hardware_options
def time(net: Path, iterations: int, forward_only: bool, **hardware: Any) -> None:
    """Time whole solver steps (forward, backward, update) of NET on random input."""
    seconds, batch = timing.time_net(net, iterations, forward_only, Hardware(**hardware))
    click.echo(f"{1000 * seconds:.2f} ms a step, {batch / seconds:.1f} images/s at batch {batch}")
