"""report.html, with its figures as PDF and its table as CSV and LaTeX."""

from collections.abc import Iterable
from pathlib import Path

from spdrf.base.errors import SpdrfError
from spdrf.base.files import refuse_to_replace, write_text
from spdrf.run.run_folder import RunFolder


def report(runs: Iterable[Path | str] | Path | str, out: Path | str | None = None) -> Path:
    """Report on these runs, into `out`: by default the run's folder, or ./report for several."""
    from spdrf.reporting import page  # matplotlib is slow to import.

    paths = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    given = [run for path in paths for run in RunFolder(path).seeds() or [path]]
    runs_by_place = {path.resolve(): path for path in given}
    if not paths:
        raise SpdrfError("name at least one run")
    folder = Path(out or (paths[0] if len(paths) == 1 else "report"))
    if list(runs_by_place) != [folder.resolve()]:
        _refuse_a_folder_in_use(folder)
    contents = page.contents(list(runs_by_place.values()), folder)
    write_page(folder / "report.html", "report", **contents)
    return folder / "report.html"


def _refuse_a_folder_in_use(folder: Path) -> None:
    if (folder / "settings.json").exists():
        raise SpdrfError(f"{folder} is a run, which has its own report; choose another --out")
    refuse_to_replace(folder / "report.html", b'name="generator" content="spdrf"')
    refuse_to_replace(folder / "table.csv", b"run,method,folds,")
    refuse_to_replace(folder / "table.tex", b"Method & Folds & Images")


def write_page(path: Path, template: str, **contents: object) -> None:
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(path, pages.get_template(f"{template}.html").render(**contents))
