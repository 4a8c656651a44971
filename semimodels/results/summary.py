"""One report, rendered as text, HTML or LaTeX, in statsmodels' two summary classes."""

import html
import textwrap
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import zip_longest
from typing import Any

import numpy as np
import pandas as pd
from statsmodels.iolib import summary, summary2
from statsmodels.iolib.table import SimpleTable

Rows = Sequence[Sequence[str]]
_WIDTH = 78
_LATEX = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    | {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
    | {
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "[": "{[}",
        "]": "{]}",
        "*": "{*}",
    }
)


def number(value: Any) -> str:
    """Four decimals, or four significant digits where those would say too little or too much."""
    return f"{value:.4f}" if value == 0 or 1e-3 <= abs(value) < 1e5 else f"{value:.3e}"


def frame_cells(frame: pd.DataFrame, float_format: str | None) -> list[list[str]]:
    """A frame as text, with its labels in the first row and column."""

    def text(column: str, value: Any) -> str:
        if not isinstance(value, float | np.floating):
            return str(value)
        if float_format:
            return float_format % value
        statistic = column in ("t", "z", "-2 log R") or column.startswith("P>")
        return f"{value:.3f}" if statistic else number(value)

    names = list(map(str, frame.columns.tolist()))
    rows = zip(frame.index.tolist(), frame.to_numpy().tolist())
    return [["", *names], *([str(name), *map(text, names, values)] for name, values in rows)]


class Table(SimpleTable):
    """A table of text whose first column holds names. Every rendering escapes its cells."""

    def __init__(self, rows: Rows, headed: bool) -> None:
        super().__init__(rows)
        self.cells, self.headed = rows, headed

    def __reduce__(self) -> tuple[Any, ...]:
        return Table, (self.cells, self.headed)

    def _is_name(self, column: int) -> bool:
        return column == 0 or (column == 2 and not self.headed)

    @property
    def width(self) -> int:
        return sum(max(map(len, column)) + 2 for column in zip(*self.cells)) - 2

    def as_text(self, width: int = _WIDTH, **_: Any) -> str:
        widths = [max(map(len, column)) for column in zip(*self.cells)]
        values = [j for j in range(len(widths)) if not self._is_name(j)]
        for turn in range(max(width - self.width, 0) * bool(values)):
            widths[values[-1 - turn % len(values)]] += 1
        layout = "  ".join(f"{{:{'>' if j in values else '<'}{w}}}" for j, w in enumerate(widths))
        lines = [layout.format(*row) for row in self.cells]
        return "\n".join(
            [lines[0], *["-" * len(lines[0])] * self.headed, *(line.rstrip() for line in lines[1:])]
        )

    def as_csv(self, **_: Any) -> str:
        return pd.DataFrame(self.cells).to_csv(header=False, index=False, lineterminator="\n")[:-1]

    def as_html(self, **_: Any) -> str:
        def cell(i: int, j: int, text: str) -> str:
            tag = "th" if self._is_name(j) or (self.headed and not i) else "td"
            side = "left" if self._is_name(j) else "right"
            return f'<{tag} style="text-align: {side}">{html.escape(text)}</{tag}>'

        rows = (
            "".join(cell(i, j, text) for j, text in enumerate(row))
            for i, row in enumerate(self.cells)
        )
        return (
            '<table class="simpletable">\n'
            + "".join(f"<tr>{row}</tr>\n" for row in rows)
            + "</table>"
        )

    def as_latex_tabular(self, center: bool = True, **_: Any) -> str:
        lines = [" & ".join(cell.translate(_LATEX) for cell in row) + r" \\" for row in self.cells]
        align = "".join("l" if self._is_name(j) else "r" for j in range(len(self.cells[0])))
        body = [r"\toprule", lines[0], *[r"\midrule"] * self.headed, *lines[1:], r"\bottomrule"]
        return "\n".join([rf"\begin{{tabular}}{{{align}}}", *body, r"\end{tabular}"])


@dataclass(frozen=True)
class Report:
    title: str
    facts: Sequence[tuple[str, str]]
    frames: Sequence[pd.DataFrame]  # the coefficients, then the smooth terms
    notes: Sequence[str]

    def tables(self, float_format: str | None = None) -> list[Table]:
        half = -(-len(self.facts) // 2)
        pairs = zip_longest(self.facts[:half], self.facts[half:], fillvalue=("", ""))
        facts = Table([[*left, *right] for left, right in pairs], False)
        return [facts, *(Table(frame_cells(frame, float_format), True) for frame in self.frames)]


class _Rendering:
    title: Any
    notes: Sequence[str]
    tables: list[Any]

    @property
    def parts(self) -> list[Table]:
        """The tables as text, with any that statsmodels' methods have added."""
        return [
            table
            if isinstance(table, Table)
            else Table([[str(c) for c in row] for row in table], False)
            for table in self.tables
        ]

    def as_text(self) -> str:
        width = max(_WIDTH, *(table.width for table in self.parts))
        lines = [self.title.center(width).rstrip(), "=" * width]
        for table in self.parts:
            lines += [table.as_text(width), "=" * width]
        return "\n".join(lines + [textwrap.fill(note, width) for note in self.notes])

    def __repr__(self) -> str:
        return self.as_text()

    def as_html(self) -> str:
        title = f"<p><b>{html.escape(self.title)}</b></p>"
        notes = (f"<p>{html.escape(note)}</p>" for note in self.notes)
        return "\n".join([title, *(table.as_html() for table in self.parts), *notes])

    def as_latex(self, label: str = "") -> str:
        parts = [
            rf"\textbf{{{self.title.translate(_LATEX)}}}" + (rf"\label{{{label}}}" if label else "")
        ]
        body = "\n\n\\medskip\n".join(parts + [table.as_latex_tabular() for table in self.parts])
        return "\n\n".join(
            [
                f"\\begin{{center}}\n{body}\n\\end{{center}}",
                *(n.translate(_LATEX) for n in self.notes),
            ]
        )


class Summary(_Rendering, summary.Summary):
    """`tables` holds the facts, the coefficients and the smooth terms, as text."""

    def __init__(self, report: Report) -> None:
        self.title, self.notes = report.title, list(report.notes)
        self.tables = report.tables()
        self.extra_txt = "\n".join(report.notes)

    def add_extra_txt(self, etext: Sequence[str]) -> None:
        self.notes = [*self.notes, *etext]
        self.extra_txt = "\n".join(self.notes)


class Summary2(_Rendering, summary2.Summary):
    """`tables` holds the same as data frames."""

    def __init__(self, report: Report, float_format: str) -> None:
        summary2.Summary.__init__(self)
        self.title, self._texts = report.title, report.tables(float_format)
        self.tables = [pd.DataFrame(self._texts[0].cells), *report.frames]
        self.notes = self.extra_txt = list(report.notes)

    @property
    def parts(self) -> list[Table]:
        return self._texts

    def add_df(
        self,
        df: pd.DataFrame,
        index: bool = True,
        header: bool = True,
        float_format: str = "%.4f",
        align: str = "r",
    ) -> None:
        """Add a table. `add_dict` and `add_array` come through here too."""
        cells = frame_cells(df, float_format)[not header :]
        self.tables.append(df)
        self._texts.append(Table([row[not index :] for row in cells], header))
