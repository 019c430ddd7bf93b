"""Score tables for papers, as Markdown and LaTeX."""

import re
from collections.abc import Callable
from dataclasses import dataclass, field

from tracking.output.formatting import escape_control_characters

_GREEK_LETTERS = dict(
    zip(
        "αβγδεζηθκλμνξπρστφχψωΓΔΘΛΠΣΦΨΩ",
        "alpha beta gamma delta varepsilon zeta eta theta kappa lambda mu nu xi pi rho sigma tau phi chi psi "  # noqa: SIM905
        "omega Gamma Delta Theta Lambda Pi Sigma Phi Psi Omega".split(),
        strict=True,
    )
)
_MINUS_SIGN = re.compile(r"(?<![^\s=(])-(?=\d)")  # in text mode, LaTeX would print a hyphen
_LATEX_ESCAPES = str.maketrans(
    {char: f"\\{char}" for char in "&%$#_{}"}
    | {char: f"{{{char}}}" for char in "[]*"}  # after \\, LaTeX would parse them as its arguments
    | {char: f"$\\{name}$" for char, name in _GREEK_LETTERS.items()}  # pdfLaTeX has no Greek in text
    | {char: f"$_{digit}$" for digit, char in enumerate("₀₁₂₃₄₅₆₇₈₉")}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "×": r"$\times$",
        "²": r"$^2$",
        "†": r"$^\dagger$",
        "‡": r"$^\ddagger$",
    }
)


@dataclass(frozen=True)
class TextCell:
    text: str
    is_bold: bool = False
    study: str | None = None  # the report links to this study


MISSING_CELL = TextCell("--")


@dataclass(frozen=True)
class TextTable:
    """A formatted table. Its first `label_count` columns are labels, and the others are numbers."""

    title: str
    header: list[str]
    label_count: int
    blocks: list[list[list[TextCell]]]  # groups of rows, which are separated by rules
    notes: list[str] = field(default_factory=list)


def format_markdown(table: TextTable) -> str:
    def escape(text: str) -> str:
        escaped = re.sub(r"[\\`*_\[\]|~$]", r"\\\g<0>", escape_control_characters(text))
        return escaped.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")

    rule = ["---"] * table.label_count + ["---:"] * (len(table.header) - table.label_count)
    body = [_format_row(row, escape, "**%s**") for block in table.blocks for row in block]
    rows = "\n".join(f"| {' | '.join(row)} |" for row in [list(map(escape, table.header)), rule, *body])
    return "\n\n".join([escape(table.title), rows, *map(escape, table.notes)]) + "\n"


def format_latex(table: TextTable) -> str:
    """Return a `table` environment that needs no package. The notes are part of its caption."""

    def escape(text: str) -> str:
        return _MINUS_SIGN.sub("$-$", escape_control_characters(text).translate(_LATEX_ESCAPES))

    caption = " ".join([f"{table.title}.", *table.notes]) if table.notes else table.title
    alignment = "l" * table.label_count + "r" * (len(table.header) - table.label_count)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{escape(caption)}}}",
        rf"\begin{{tabular}}{{{alignment}}}",
        r"\hline",
        " & ".join(map(escape, table.header)) + r" \\",
    ]
    for block in table.blocks:
        rows = [_format_row(row, escape, r"\textbf{%s}") for row in block]
        for row in rows[1:] if table.label_count > 1 else ():
            row[0] = ""
        lines += [r"\hline", *(" & ".join(row) + r" \\" for row in rows)]
    return "\n".join([*lines, r"\hline", r"\end{tabular}", r"\end{table}", ""])


MARKUP_FORMATTERS = {"markdown": format_markdown, "latex": format_latex}


def _format_row(row: list[TextCell], escape: Callable[[str], str], bold_template: str) -> list[str]:
    return [bold_template % escape(cell.text) if cell.is_bold else escape(cell.text) for cell in row]
