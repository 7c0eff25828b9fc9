"""One table in Markdown, LaTeX and plain text. Whatever a cell holds stays text."""

import html
import re
from collections.abc import Sequence
from typing import NamedTuple

_LATEX = {
    **{mark: f"\\{mark}" for mark in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "−": "$-$",
    "±": r"$\pm$",
    "×": r"$\times$",
}


class Table(NamedTuple):
    header: Sequence[str]
    rows: Sequence[Sequence[str]]

    def markdown(self) -> str:
        """Padded, so that it also reads well in a terminal."""
        header, *rows = ([escape_markdown(x) for x in row] for row in (self.header, *self.rows))
        widths = [max(3, *map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = [header, ["-" * width for width in widths], *rows]
        return "".join(f"| {' | '.join(map(str.ljust, line, widths))} |\n" for line in lines)

    def latex(self) -> str:
        """A `tabular` for the booktabs package."""
        header, *rows = (
            # The braces keep a first cell's [ or * from being read as part of the line break above.
            "{" + "} & {".join(map(_escape_latex, row)) + r"} \\"
            for row in (self.header, *self.rows)
        )
        opening = r"\begin{tabular}{l" + "r" * (len(self.header) - 1) + "}"
        lines = [opening, r"\toprule", header, r"\midrule", *rows, r"\bottomrule", r"\end{tabular}"]
        return "\n".join(lines) + "\n"


def escape_markdown(text: str) -> str:
    return re.sub(r"([|\[\]*`\\])", r"\\\1", html.escape(" ".join(text.split()), quote=False))


def _escape_latex(text: str) -> str:
    return "".join(_LATEX.get(mark, mark) for mark in " ".join(text.split()))
