"""report.html, with its figures as PDF and its table as CSV and LaTeX."""

import os
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.outputs import Outputs
from spdrf.reporting import differences, table
from spdrf.reporting.reported_run import ReportedRun
from spdrf.run.run_folder import RunFolder
from spdrf.run.stored_results import read_results

SIGNATURE = b'name="generator" content="spdrf"'


def report(
    runs: Iterable[Path | str] | Path | str, out: Path | str | None = None, *, faces: bool = False
) -> Path:
    """Write one report.html, with its figures and tables, as `spdrf report` does.

    Args:
        runs: The folders of runs, sweeps or evaluations.
        out: The folder to write in. By default the run's own, or ./report for several.
        faces: Whether to write a PDF that shows the worst faces of each pace too.

    Returns:
        The page's path.
    """
    paths = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    given = [run for path in paths for run in RunFolder(path).inner_runs() or [path]]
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
    return _write(list(runs_by_place.values()), outputs, faces)


def report_own(runs: Sequence[Path], folder: Path) -> Path:
    """At the end of training, where a file that the user has edited is kept and is no error."""
    return _write(runs, _outputs(folder))


def describe_written(folder: Path, report: bool, others: Sequence[str] = ()) -> str:
    return _outputs(folder).describe_written(["report.html"] * report, others)


def describe_runs(paths: Sequence[Path]) -> str:
    """Their table, for a terminal."""
    runs = _read(paths)
    settings = differences.differing_settings(runs)
    headings, cells = table.as_text(table.rows_of(runs, settings), settings, brief=True)
    widths = [max(map(len, column)) for column in zip(headings, *cells, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in (headings, *cells))


def _read(paths: Sequence[Path]) -> list[ReportedRun]:
    common = os.path.commonpath([path.resolve().parent for path in paths])
    return [ReportedRun(str(x.resolve().relative_to(common)), *read_results(x)) for x in paths]


def _write(runs: Sequence[Path], outputs: Outputs, faces: bool = False) -> Path:
    from spdrf.reporting import page  # matplotlib is slow to import.

    write_page(outputs, "report.html", "report", **page.contents(_read(runs), outputs, faces))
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
