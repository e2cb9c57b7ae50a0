"""Self-contained HTML pages of tables and pictures. All text is escaped."""

import html
import textwrap
from collections.abc import Sequence
from typing import Any, NamedTuple

import jinja2

from kmmd.support import files
from kmmd.support.version import __version__


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[Any]]
    caption: str = ""

    def without_empty_columns(self) -> "Table":
        kept = [i for i in range(len(self.header)) if any(r[i] is not None for r in self.rows)]
        rows = [[row[i] for i in kept] for row in self.rows]
        return Table([self.header[i] for i in kept], rows, self.caption)


class Picture(NamedTuple):
    png: str  # base64
    caption: str
    legend: Sequence[tuple[str, str]] = ()  # (name, colour)


class Section(NamedTuple):
    title: str
    text: str = ""
    items: Sequence[Table | Picture] = ()


def percent(share: float, sd: float | None = None) -> str:
    return f"{100 * share:.1f}%" if sd is None else f"{100 * share:.1f} ± {100 * sd:.1f}"


def _cell(value: Any) -> str:
    return "–" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def as_text(table: Table) -> str:
    rows = [[_cell(value) for value in row] for row in (table.header, *table.rows)]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join([name.ljust(first), *map(str.rjust, rest, widths)]) for name, *rest in rows]
    return "\n".join([*lines, textwrap.fill(table.caption, 100)])


def render(title: str, lead: str, warnings: Sequence[str], sections: Sequence[Section]) -> str:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("kmmd.evidence", "report"), autoescape=True
    )
    pages.filters["cell"] = _cell
    return pages.get_template("page.html").render(
        title=title, lead=lead, warnings=warnings, sections=sections, version=__version__
    )


def write(path: files.PathLike, page: str) -> None:
    """Write a page, over nothing but another of kmmd's pages."""
    path = files.local_path(path)
    if path.exists() and path.stat().st_size:
        with path.open("rb") as stream:
            stream.seek(max(path.stat().st_size - 200, 0))
            if b"<footer>Made with kmmd" not in stream.read():
                raise FileExistsError(f"{path} is not a page of kmmd's. Name another file.")
    with files.replacing(path) as scratch:
        scratch.write_text(page, "utf-8")


def framed(page: str) -> str:
    """A page as a notebook can display it."""
    style = "width:100%;height:720px;border:0"
    return f'<iframe sandbox srcdoc="{html.escape(page)}" style="{style}"></iframe>'
