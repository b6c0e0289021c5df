# SPDX-License-Identifier: GPL-2.0
"""Tables that read well both on a terminal and as Markdown."""

from collections.abc import Iterable, Sequence


def table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    cells = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(3, *map(len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    padded = (map(str.ljust, row, widths) for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)
