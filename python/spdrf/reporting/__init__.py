"""report.html, with its figures as PDF and its table as CSV and LaTeX."""

from collections.abc import Iterable
from pathlib import Path

from spdrf.errors import SpdrfError
from spdrf.files import write_text


def report(runs: Iterable[Path | str] | Path | str, out: Path | str | None = None) -> Path:
    """Report on these runs, into `out`: by default the run's folder, or ./report for several."""
    from spdrf.reporting import page  # matplotlib is slow to import.

    paths = [Path(run) for run in ([runs] if isinstance(runs, str | Path) else runs)]
    paths = list({path.resolve(): path for path in paths}.values())
    if not paths:
        raise SpdrfError("name at least one run")
    folder = Path(out or (paths[0] if len(paths) == 1 else "report"))
    write_page(folder / "report.html", "report", **page.contents(paths, folder))
    return folder / "report.html"


def write_page(path: Path, template: str, **contents: object) -> None:
    import jinja2

    pages = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    write_text(path, pages.get_template(f"{template}.html").render(**contents))
