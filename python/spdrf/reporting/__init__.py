"""report.html, with its figures as PDF and its table as CSV and LaTeX."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.outputs import Outputs
from spdrf.run.run_folder import RunFolder

SIGNATURE = b'name="generator" content="spdrf"'


def report(runs: Iterable[Path | str] | Path | str, out: Path | str | None = None) -> Path:
    """Report on these runs, into `out`: by default the run's folder, or ./report for several."""
    paths = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    given = [run for path in paths for run in RunFolder(path).seeds() or [path]]
    runs_by_place = {path.resolve(): path for path in given}
    if not paths:
        raise SpdrfError("name at least one run")
    folder = Path(out or (paths[0] if len(paths) == 1 else "report"))
    is_run = False
    if list(runs_by_place) != [folder.resolve()]:
        with suppress(SpdrfError):  # A settings.json of the user's own makes no run.
            is_run = bool(RunFolder(folder).settings())
    if is_run:
        raise SpdrfError(f"{folder} is a run, which has its own report; choose another --out")
    outputs = _outputs(folder)
    outputs.refuse_users(["report.html", "table.csv", "table.tex"])
    return _write(list(runs_by_place.values()), outputs)


def report_own(runs: Sequence[Path], folder: Path) -> Path:
    """At the end of training, where a file that the user has edited is kept and is no error."""
    return _write(runs, _outputs(folder))


def _write(runs: Sequence[Path], outputs: Outputs) -> Path:
    from spdrf.reporting import page  # matplotlib is slow to import.

    write_page(outputs, "report.html", "report", **page.contents(runs, outputs))
    return outputs.folder / "report.html"


def _outputs(folder: Path) -> Outputs:
    page = folder / "report.html"
    return Outputs(folder, page.is_file() and SIGNATURE in page.read_bytes()[:512])


def write_page(outputs: Outputs, name: str, template: str, **contents: object) -> None:
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    outputs.write_text(name, pages.get_template(f"{template}.html").render(**contents))
