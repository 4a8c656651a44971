"""Markdown tables, printed or written into the manual."""

import re
from pathlib import Path

import pandas as pd

DOCS = Path(__file__).parents[1] / "docs"


def markdown(frame):
    """A frame of text as a Markdown table."""
    rows = [["", *frame.columns], ["---"] * (frame.shape[1] + 1), *frame.fillna("").itertuples()]
    return "\n".join("| " + " | ".join(map(str, row)) + " |" for row in rows)


def _rows(table):
    cells = [[cell.strip() for cell in line.split("|")[1:-1]] for line in table.splitlines()]
    return {row[0]: dict(zip(cells[0][1:], row[1:])) for row in cells[2:]}


def report(name, rows, page=None, whole=True):
    """Print {row: {column: text}}, and put it under each `<!-- name -->` of a docs `page`.

    Unless the table is `whole`, the page's other rows stay. `<!-- name: pattern -->` takes only
    the columns that match.
    """

    def table(rows, pattern=None):
        frame = pd.DataFrame(list(rows.values()), list(rows))
        return markdown(frame.filter(regex=pattern or ".*", axis=1))

    def replace(found):
        kept = {} if whole else _rows(found[3].strip())
        return f"{found[1]}\n\n{table(kept | rows, found[2])}\n"

    print(f"### {name}\n\n{table(rows)}\n", flush=True)
    if page:
        marked = rf"(<!-- {name}(?:: (.*))? -->)\n((?:\n\|.*)*)\n"
        (DOCS / page).write_text(re.sub(marked, replace, (DOCS / page).read_text()))
