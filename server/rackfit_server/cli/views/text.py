"""Lines and tables. All text passes through `plain` here, before any style is added.

rich's tables take seconds over thousands of rows, so only its measure of width is used.
"""

import shutil
import sys
import textwrap
from collections.abc import Iterable, Sequence
from itertools import islice
from typing import NamedTuple

import click

from rackfit_server.cli.terminal import plain

GAP = "  "
_WIDEST_PROSE, _MOST_ROWS = 120, 40


class Styled(NamedTuple):
    """Text that is safe to print as it is."""

    text: str
    width: int


Cell = str | Styled
Column = list[str]
"""A title and its cells, all of one width. Empty if the cells are."""


def styled(text: str, colour: str | None = None, *, bold: bool = False) -> Styled:
    text = plain(text)
    if text.isascii():
        width = len(text)
    else:
        from rich.cells import cell_len

        width = cell_len(text)
    return Styled(
        click.style(text, fg=colour, bold=bold or None) if colour or bold else text, width
    )


def joined(*cells: Cell) -> Styled:
    parts = [styled(cell) if isinstance(cell, str) else cell for cell in cells]
    return Styled("".join(part.text for part in parts), sum(part.width for part in parts))


def screen_width() -> int:
    return shutil.get_terminal_size((_WIDEST_PROSE, 24)).columns


def prose(text: str, first: str = "", colour: str | None = None) -> list[str]:
    """A paragraph that hangs under its opening `first`. Only a terminal gets it wrapped."""
    lines = [first + plain(text)]
    if sys.stdout.isatty():
        lines = textwrap.wrap(
            plain(text),
            max(min(screen_width(), _WIDEST_PROSE), 40),
            initial_indent=first,
            subsequent_indent=" " * len(first),
            break_long_words=False,
            break_on_hyphens=False,
        )
    return [styled(line, colour).text for line in lines]


def table(titles: Sequence[str], rows: Iterable[Sequence[Cell]], indent: str = "") -> list[str]:
    """A line of titles, and a line for each row. A column with nothing in it is left out."""
    columns = zip(titles, zip(*rows, strict=True), strict=False)
    return side_by_side([column(title, cells) for title, cells in columns], indent)


def first_rows(
    titles: Sequence[str], rows: Iterable[Sequence[Cell]], total: int, indent: str = "  "
) -> list[str]:
    """A table that is cut short if it is long, and then says so."""
    return table(titles, islice(rows, _MOST_ROWS), indent) + and_more(total, _MOST_ROWS)


def bullets(texts: Iterable[str], first: str = "  - ") -> list[str]:
    return [line for text in texts for line in prose(text, first)]


def section(title: str, lines: Sequence[str]) -> list[str]:
    return [styled(title, bold=True).text, *lines] if lines else []


def column(title: str, cells: Sequence[Cell]) -> Column:
    distinct = {cell: styled(cell) if isinstance(cell, str) else cell for cell in set(cells)}
    if not (widest := max(cell.width for cell in distinct.values())):
        return []
    heading = styled(title, bold=True)
    distinct[heading] = heading
    widest = max(widest, heading.width)
    padded = {cell: text + " " * (widest - width) for cell, (text, width) in distinct.items()}
    return [padded[heading], *map(padded.__getitem__, cells)]


def side_by_side(columns: Iterable[Column], indent: str = "") -> list[str]:
    rows = zip(*filter(None, columns), strict=True)
    return [indent + GAP.join(row).rstrip() for row in rows]


def with_remarks(lines: Sequence[str], remarks: Iterable[tuple[str, str | None]]) -> list[str]:
    """A table with each row's remark, if it has one, under it in its colour."""
    merged = [lines[0]]
    for line, (remark, colour) in zip(lines[1:], remarks, strict=True):
        merged.append(line)
        if remark:
            merged += prose(remark, "  ^ ", colour)
    return merged


def and_more(total: int, shown: int) -> list[str]:
    return [f"  and {total - shown:,} more; --json lists them all"] if total > shown else []


def show(lines: Iterable[str]) -> None:
    click.echo("\n".join(lines))
