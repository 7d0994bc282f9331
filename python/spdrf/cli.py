"""The `spdrf` command.

The long commands import their own modules, so that `predict` starts sooner.
"""

import itertools
import math
import signal
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import click

from spdrf.base.errors import SpdrfError
from spdrf.base.files import write_csv
from spdrf.base.outputs import Outputs
from spdrf.base.progress import Progress
from spdrf.data import preparation
from spdrf.data.framing import ALIGNMENTS
from spdrf.data.intake import DEFAULT_SIDE
from spdrf.data.inventory import take_inventory
from spdrf.inference import prediction
from spdrf.inference.drawing import draw
from spdrf.inference.model import Model
from spdrf.net import hub, timing
from spdrf.net.backend import ENGINES, PRECISIONS, Hardware
from spdrf.net.precision import asked_by
from spdrf.net.recipe import load_recipe, read_net
from spdrf.run.options import FOR_FACES
from spdrf.run.stored_model import BUILT_IN, open_model
from spdrf.stats.splits import PROTOCOLS

PATH = click.Path(path_type=Path)
FOLDER = click.Path(file_okay=False, path_type=Path)
RECIPES = (
    "clip_vit, clip_frozen, features, demo, vgg16_frozen, vgg16_small, resnet18, vgg_face, or a "
    "folder.  [default: clip_vit; features for an .npz; demo without --data]"
)
DATA = "A data set, a faces.h5, or an .npz of features."
STOPPED = 130

Command = Callable[..., None]


class Commands(click.Group):
    def invoke(self, context: click.Context) -> object:
        # As a container's first process, we would otherwise ignore `docker stop`.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        try:
            return super().invoke(context)
        except BrokenPipeError:
            raise  # click ends quietly on this one.
        except (SpdrfError, OSError, MemoryError) as error:
            raise click.ClickException(str(error) or "out of memory") from error
        except KeyboardInterrupt:
            saves = context.invoked_subcommand in ("train", "audit")
            click.echo(
                "Stopped; the same command goes on from here" if saves else "Stopped", err=True
            )
            context.exit(STOPPED)


def whole_numbers(text: str) -> list[int]:
    try:
        return [int(part) for part in text.split(",")]
    except ValueError:
        raise click.BadParameter(
            f"'{text}' is not a whole number, or several with commas"
        ) from None


def options(*each: Callable[[Command], Command]) -> Callable[[Command], Command]:
    def decorate(command: Command) -> Command:
        for option in reversed(each):
            command = option(command)
        return command

    return decorate


engine_options = options(
    click.option(
        "--engine",
        type=click.Choice(ENGINES),
        help="caffe runs Caffe's own code, the reference.  [default: fast]",
    ),
    click.option(
        "--precision", type=click.Choice(PRECISIONS), help="[default: the net's, or fp32]"
    ),
)
hardware_options = options(
    click.option("--gpu", type=int, metavar="N", help="Run on GPU N.  [default: the CPU]"),
    engine_options,
)
model_options = options(
    click.argument("run", metavar="MODEL", type=PATH),
    click.option("--method", help="[default: sp-crossfit, drf-median or drf, if the run has one]"),
    click.option("--fold", type=int, metavar="N", help="[default: the first finished]"),
)
weights_option = click.option(
    "--weights",
    metavar="FILE|RUN|hf:REPO",
    help="Starting weights: a .caffemodel, a .safetensors, keras-vggface's .h5, a run, an exported "
    "folder, builtin:utkface, or hf:REPO[@REVISION].  [default: the recipe's]",
)
by_option = click.option(
    "--by", metavar="COLUMN[,COLUMN...]", help="Give the error for each group in these columns."
)
report_option = click.option(
    "--report/--no-report", default=True, help="Write report.html.  [default: yes]"
)
min_face_option = click.option(
    "--min-face",
    type=int,
    metavar="PIXELS",
    help="Search for faces down to this width.  [default: 1/24 of the image's side]",
)
source_options = options(
    click.option(
        "--images", type=PATH, help="The folder or zip to search for a label file's images."
    ),
    click.option(
        "--columns",
        metavar="ROLE=NAME,...",
        multiple=True,
        callback=lambda _, __, given: ",".join(given) or None,
        help="A label file's columns for path, age, subject, split and box.",
    ),
    click.option(
        "--skip-bad", is_flag=True, help="Note bad lines and images, and go on without them."
    ),
    min_face_option,
)
other_people_option = click.option(
    "--other-people",
    is_flag=True,
    help="These people differ from those with the same names or numbers in other label files.",
)


@click.group(cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="spdrf-caffe")
def main() -> None:
    """Self-Paced Deep Regression Forests for facial age estimation."""


@main.command()
@click.argument("source", type=PATH)
@click.option("--out", type=PATH, required=True, help="The faces.h5 to write.")
@click.option("--align", type=click.Choice(ALIGNMENTS), default="auto", show_default=True)
@click.option("--size", default=DEFAULT_SIDE, show_default=True, help="In pixels.")
@source_options
def prepare(**arguments: Any) -> None:
    """Cut the faces of SOURCE: a data set's folder or zip, a list of `path age`, or a CSV."""
    with Progress(quiet=False):
        click.echo(take_inventory(preparation.prepare(**arguments)))


@main.command()
@click.option("--data", type=PATH, help=f"{DATA}  [default: synthetic faces]")
@click.option("--recipe", metavar="NAME|FOLDER", help=RECIPES)
@click.option("--out", type=PATH, help="The run's folder; a rerun resumes.  [default: runs/RECIPE]")
@weights_option
@source_options
@other_people_option
@click.option(
    "--method",
    "methods",
    metavar="NAME[,NAME...]",
    help="drf, sp, sp-capped, drf-long, drf-capped, sp-crossfit, drf-median, sp-authors, spu, "
    "dldl, l1, drf-oracle, drf-median-oracle, or the recipe's own.  [default: the recipe's]",
)
@click.option(
    "--protocol",
    type=click.Choice(PROTOCOLS),
    help="How to hold out test faces.  [default: given, if the data has a split; else subject]",
)
@click.option("--folds", type=int, metavar="K", help="For subject and random.  [default: 5]")
@click.option("--fold", type=int, metavar="N", help="Run only this fold, counted from 0.")
@click.option("--test-data", type=PATH, help="A test set, in place of a protocol.")
@click.option("--validation-data", type=PATH, help="A validation set, in place of --validation.")
@click.option(
    "--validation",
    type=float,
    metavar="SHARE",
    help="Withhold this share of the training people.  [default: the recipe's]",
)
@click.option("--seed", type=whole_numbers, metavar="N[,N...]", default="0", show_default=True)
@click.option("--label-noise", type=float, metavar="SHARE", help="Randomise training labels.")
@click.option(
    "--set",
    metavar="NAME.FIELD=V1[,V2...]",
    multiple=True,
    help="Change a field of a layer, method, solver or pace. Every combination of values is a run.",
)
@by_option
@click.option(
    "--jobs",
    type=int,
    metavar="N",
    help="Run this many folds or methods at once.  [default: on cached features, one a core]",
)
@click.option("--scheduler", metavar="ADDRESS", help="Run them on this Dask cluster.")
@report_option
@click.option(
    "--gpu",
    "gpus",
    type=whole_numbers,
    metavar="N[,N...]",
    help="Run on GPU N. Several share the folds.  [default: the CPU]",
)
@engine_options
def train(gpus: list[int] | None, engine: str | None, precision: str | None, **rest: Any) -> None:
    """Pre-train, then train pace by pace, and test. With no options: the demo."""
    from spdrf import training

    training.train(hardware=Hardware(None, engine, precision), gpus=gpus or (), **rest)


@main.command()
@model_options
@click.argument("photos", metavar="IMAGE|FOLDER|FILE.npz...", type=PATH, nargs=-1, required=True)
@click.option("--csv", type=PATH, help="Write the rows here, and not to the terminal.")
@click.option(
    "--draw", "pictures", type=FOLDER, help="Draw boxes and distributions into this folder."
)
@click.option(
    "--align",
    type=click.Choice(["auto", "detect", "none"]),
    default="auto",
    help="detect always searches; none takes each image whole.  [default: auto, as in training]",
)
@min_face_option
@hardware_options
def predict(
    run: Path,
    method: str | None,
    fold: int | None,
    photos: tuple[Path, ...],
    csv: Path | None,
    pictures: Path | None,
    align: str,
    min_face: int | None,
    **hardware: Any,
) -> None:
    """Estimate the age of every face, or the label of every row, with a 90% interval.

    MODEL is a run, an exported folder, or builtin:utkface.
    """
    if csv:
        Outputs(csv.parent).refuse_users([csv.name])
    model = Model(run, method, fold, Hardware(**hardware))
    click.echo(f"Model: {model}")
    if pictures and model.card.space:
        raise SpdrfError("--draw is for faces, but this model reads features")
    unreadable = []
    marked = Counter[bool | None]()
    columns = prediction.OF_FEATURES if model.card.space else {x: x for x in prediction.COLUMNS}

    def rows() -> Iterator[list[object]]:
        found = prediction.predictions(
            model, photos, align, on_remark=click.echo, min_face=min_face
        )
        for path, group in itertools.groupby(found, lambda each: each.path):
            faces = list(group)
            if note := faces[0].note if faces[0].face is None and not model.card.space else "":
                click.echo(f"{path}: {note}")
                unreadable.extend([] if note == prediction.NO_FACE else [path])
            elif pictures:
                draw(model, faces, pictures)
            marked.update(face.unfamiliar for face in faces)
            yield from ([_cell(face, name) for name in columns.values()] for face in faces)
            for face in faces if not (csv or note) else []:
                click.echo(_line(face))

    if csv:
        with Outputs(csv.parent).writing(csv.name) as scratch:
            write_csv(scratch, list(columns), rows())
        click.echo(f"Wrote {csv}")
        if marked[True]:
            click.echo(
                f"{marked[True]} of {marked[True] + marked[False]} are marked unfamiliar: they are "
                "unlike the training data, so their intervals may not hold"
            )
    else:
        sum(1 for _ in rows())
    if unreadable:
        raise SpdrfError(f"{len(unreadable)} of the images could not be read; they are named above")


@main.command()
@model_options
@click.option("--data", type=PATH, required=True, help=DATA)
@click.option("--out", type=FOLDER, default="evaluation", show_default=True)
@source_options
@other_people_option
@click.option("--skip-seen", is_flag=True, help="Leave out the faces and people it trained on.")
@by_option
@report_option
@hardware_options
def evaluate(
    run: Path, gpu: int | None, engine: str | None, precision: str | None, **rest: Any
) -> None:
    """Test MODEL on any labelled faces. It is a run, an exported folder, or builtin:utkface."""
    from spdrf import evaluation

    evaluation.evaluate(run, hardware=Hardware(gpu, engine, precision), **rest)


def _cell(each: prediction.Prediction, name: str) -> object:
    value = getattr(each, name)
    return int(value) if isinstance(value, bool) else value


def _line(each: prediction.Prediction) -> str:
    is_face = each.face is not None
    age, low, high = (_short(x) if is_face else f"{x:.7g}" for x in (each.age, each.low, each.high))
    level = "unfamiliar" if each.unfamiliar else "90%"
    said = age if math.isnan(each.low) else f"{age} ({level}: {low} to {high})"
    name = f"{each.path}: face {each.face}" if is_face else each.path
    return "; ".join(filter(None, [f"{name}: {said}", each.note]))


def _short(label: float) -> str:
    return f"{label:.1f}" if abs(label) >= 1 or not label else f"{label:.2g}"


@main.command()
@click.option("--data", type=PATH, required=True, help=DATA)
@click.option("--recipe", metavar="NAME|FOLDER", help=RECIPES)
@click.option("--out", type=PATH, required=True, help="The audit's folder; a rerun resumes.")
@weights_option
@source_options
@other_people_option
@click.option("--seed", default=0, show_default=True)
@click.option("--label-noise", default=0.0, metavar="SHARE", help="Corrupt labels, as a trial.")
@hardware_options
def audit(gpu: int | None, engine: str | None, precision: str | None, **rest: Any) -> None:
    """List the labels that are likely to be wrong, the worst first."""
    from spdrf import auditing

    auditing.audit(hardware=Hardware(gpu, engine, precision), **rest)


@main.command()
@click.argument("runs", metavar="RUN...", type=PATH, nargs=-1, required=True)
@click.option("--out", type=FOLDER, help="A folder.  [default: the run's, or ./report for several]")
@click.option("--faces", is_flag=True, help="Also write a PDF with the worst faces of each pace.")
def report(runs: tuple[Path, ...], out: Path | None, faces: bool) -> None:
    """Write one report.html, with its figures and table, for one run or several."""
    from spdrf import reporting

    folder = reporting.report(runs, out, faces=faces).parent
    beside = ["table.csv", "table.tex", "groups.csv", "groups.tex", "figures/"]
    click.echo(reporting.describe_written(folder, True, beside))


@main.command()
@model_options
@click.option("--onnx", type=PATH, help="Write this file, in standard ONNX operators.")
@click.option("--caffe", type=PATH, help="Write this folder, for pycaffe, predict and --weights.")
def export(
    run: Path, method: str | None, fold: int | None, onnx: Path | None, caffe: Path | None
) -> None:
    """Write a model on its own, with no training faces."""
    if not (onnx or caffe):
        raise click.UsageError("give --onnx FILE or --caffe FOLDER")
    model = Model(run, method, fold)
    click.echo(f"Model: {model}")
    if (asked := asked_by(model.net)) != "fp32":
        click.echo(f"Exports compute in fp32, so they will differ a little from this run's {asked}")
    side = model.face_size
    onnx_input = f"`face` is N x {side} x {side} x 3 bytes, BGR"
    caffe_input = f"`face` is N x 3 x {side} x {side}, BGR from 0 to 255"
    if space := model.card.space:
        onnx_input = caffe_input = f"`features` is N x {space.width} floats"
        if space.origin:
            onnx_input = f"`features` is N x {space.width} doubles"
            caffe_input += ", from which you first subtract space.origin of model.json"
    if onnx:
        model.export(onnx)
        click.echo(f"Wrote {onnx}; its input {onnx_input}")
    if caffe:
        model.export_caffe(caffe)
        click.echo(f"Wrote {caffe}; its input {caffe_input}")


@main.command()
@click.argument("sources", metavar="[RECIPE|builtin:NAME|hf:REPO]...", nargs=-1)
def fetch(sources: tuple[str, ...]) -> None:
    """Download starting weights, for machines that are offline. By default clip_vit's."""
    for source in sources or [FOR_FACES]:
        weights: str | None = source
        if source.startswith(BUILT_IN):
            weights = open_model(Path(source)).trunk
        elif not source.startswith(hub.PREFIX):
            weights = load_recipe(source).default_weights
        if weights and weights.startswith(hub.PREFIX):
            found = hub.download(weights)
            click.echo(f"{found.name} is in Hugging Face's cache, at revision {found.revision}")
        else:
            click.echo(f"{source} needs no download")


@main.command()
@click.argument("net", type=PATH)
def expand(net: Path) -> None:
    """Print NET as Caffe gets it: in today's syntax, with any Backbone as stock layers."""
    click.echo(read_net(net), nl=False)


@main.command()
@click.argument("net", type=PATH)
@click.option("--iterations", type=click.IntRange(1), default=10, show_default=True)
@click.option("--forward-only", is_flag=True, help="Time the TEST net's forward pass.")
@hardware_options
def time(net: Path, iterations: int, forward_only: bool, **hardware: Any) -> None:
    """Time whole solver steps (forward, backward, update) of NET on random input."""
    seconds, batch = timing.time_net(net, iterations, forward_only, Hardware(**hardware))
    click.echo(f"{1000 * seconds:.2f} ms a step, {batch / seconds:.1f} images/s at batch {batch}")
