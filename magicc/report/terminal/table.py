"""Plain tables."""

from collections.abc import Iterable, Sequence

from rich.console import Console
from rich.table import Table
from rich.text import Text

from magicc.report.terminal.console import plain

_PIPE_WIDTH = 200


def show_table(out: Console, headers: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Columns of numbers are set to the right."""
    rows = list(rows)
    table = Table(box=None, pad_edge=False, header_style="bold")
    for at, header in enumerate(headers):
        numeric = all(isinstance(row[at], int | float) for row in rows)
        table.add_column(plain(header), justify="right" if numeric else "left", overflow="fold")
    for row in rows:
        table.add_row(*(cell if isinstance(cell, Text) else plain(cell) for cell in row))
    options = out.options.update(width=out.width if out.is_terminal else _PIPE_WIDTH)
    for segments in out.render_lines(table, options, pad=False):
        line = Text.assemble(*((segment.text, segment.style or "") for segment in segments))
        line.rstrip()
        out.print(line)
    out.print()
