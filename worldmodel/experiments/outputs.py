"""A folder of results, and tables in which the user's text stays text."""

import csv
import html
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from worldmodel.errors import UserError

Cell = str | float | None

_LATEX = str.maketrans(
    {character: f"\\{character}" for character in "&%$#_{}"}
    | {
        character: f"{{{character}}}" for character in "[]*"
    }  # or the \\ before them would read them
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "\n": " ", "\r": " "}
)


@contextmanager
def output_folder(path: str | os.PathLike[str]) -> Iterator[Path]:
    folder = Path(path).expanduser()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        yield folder
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error}. Choose another --out.") from None


@dataclass(frozen=True)
class Table:
    """None and NaN are empty cells."""

    columns: Sequence[str]
    rows: Sequence[Sequence[Cell]]

    def write_csv(self, path: Path) -> Path:
        with path.open("w", newline="", encoding="utf-8") as file:
            lines = ([_for_spreadsheet(cell) for cell in row] for row in [self.columns, *self.rows])
            csv.writer(file).writerows(lines)
        return path

    def write_latex(self, path: Path) -> Path:
        """A `tabular` for the booktabs package."""
        head, *body = (
            " & ".join(shown(cell).translate(_LATEX) for cell in row) + r" \\"
            for row in [self.columns, *self.rows]
        )
        alignment = "".join("r" if is_number else "l" for is_number in self._numeric())
        lines = [rf"\begin{{tabular}}{{{alignment}}}", r"\toprule", head, r"\midrule", *body]
        path.write_text("\n".join([*lines, r"\bottomrule", r"\end{tabular}", ""]), encoding="utf-8")
        return path

    def html(self) -> str:
        styles = [' class="number"' * is_number for is_number in self._numeric()]

        def line(tag: str, row: Sequence[Cell]) -> str:
            cells = zip(styles, (html.escape(shown(cell)) for cell in row), strict=True)
            return f"<tr>{''.join(f'<{tag}{style}>{text}</{tag}>' for style, text in cells)}</tr>"

        lines = [line("th", self.columns), *(line("td", row) for row in self.rows)]
        return "\n".join(["<table>", *lines, "</table>"])

    def __str__(self) -> str:
        rows = [[shown(cell) for cell in row] for row in [self.columns, *self.rows]]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        pads = list(zip(widths, self._numeric(), strict=True))
        return "\n".join(
            "  ".join(
                text.rjust(width) if is_number else text.ljust(width)
                for text, (width, is_number) in zip(row, pads, strict=True)
            ).rstrip()
            for row in rows
        )

    def _numeric(self) -> list[bool]:
        columns = range(len(self.columns))
        return [not any(isinstance(row[index], str) for row in self.rows) for index in columns]


def shown(cell: Cell) -> str:
    if isinstance(cell, str):
        return cell
    if cell is None or math.isnan(cell):
        return ""
    return f"{cell:,.0f}" if isinstance(cell, int) or abs(cell) >= 100 else f"{cell:.3g}"


def _for_spreadsheet(cell: Cell) -> str:
    if isinstance(cell, str):  # a spreadsheet would run text that starts like a formula
        return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) else cell
    return shown(cell) and (str(cell) if isinstance(cell, int) else f"{cell:.7g}")
