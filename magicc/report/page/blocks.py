"""Find the rectangles and borders in a grid that says which cell serves each square."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

Rows = Sequence[Sequence[int]]
_MAX_LABELS = 4  # of one cell in one grid


@dataclass(frozen=True)
class Block:
    """A rectangle of squares that one cell serves."""

    cell: int
    column: int
    columns: int
    row: int
    rows: int = 1

    def touches(self, other: "Block") -> bool:
        is_stacked = self.row + self.rows == other.row or other.row + other.rows == self.row
        return is_stacked and self.column <= other.column + other.columns and other.column <= self.column + self.columns


def blocks(rows: Rows) -> list[Block]:
    growing: dict[tuple[int, int, int, int], Block] = {}  # by cell, span and the row above it
    for row, served in enumerate(rows):
        column = 0
        for cell, run in groupby(served):
            columns = len(list(run))
            below = growing.pop((cell, column, columns, row), None)
            block = replace(below, rows=below.rows + 1) if below else Block(cell, column, columns, row)
            growing[cell, column, columns, row + 1] = block
            column += columns
    return list(growing.values())


def labelled_blocks(found: Sequence[Block]) -> Iterator[Block]:
    """The largest block of each connected shape."""
    for cell in {block.cell for block in found}:
        left = sorted((block for block in found if block.cell == cell), key=lambda block: -block.columns * block.rows)
        for _ in range(_MAX_LABELS):
            shape = left[:1]
            yield from left[:1]
            for member in shape:
                shape += [block for block in left if block.touches(member) and block not in shape]
            left = [block for block in left if block not in shape]


def edges(rows: Rows) -> Iterator[tuple[int, int, int, int]]:
    """Each border between squares of different cells, as the column and row of its two ends."""
    for row, served in enumerate(rows):
        for column, cell in enumerate(served):
            if column and served[column - 1] != cell:
                yield column, row, column, row + 1
            if row and rows[row - 1][column] != cell:
                yield column, row, column + 1, row
