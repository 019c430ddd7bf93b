"""Weka's ARFF files, with numeric, nominal and date attributes."""

import io
import re
from pathlib import Path
from typing import Any

import numpy as np

from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.formats.text import read_utf8
from lcrc_dist.data.limits import check_memory
from lcrc_dist.data.table import Table, TextColumn
from lcrc_dist.errors import InputError

ARFF_SIGNATURE = re.compile(rb"(?:\xef\xbb\xbf)?(?:\s|%[^\n]*+)*+@relation\s", re.I)
# A quoted value, or the spaces next to a comma.
_TOKEN = re.compile(
    r"""(?<![^\s,{])(?P<quoted>'(?:\\.|[^'\\\n])*'|"(?:\\.|[^"\\\n])*")|(?<=,) +|(?<! ) ++(?=,)"""
)


def read_arff(path: Path, options: ReadOptions) -> Table:
    from scipy.io.arff import loadarff

    content = read_utf8(path)
    check_memory(path.name, 10 * len(content))
    # SciPy stores nominal values as ASCII, so other characters pass through it as character references.
    text = content[:].decode().encode("ascii", "xmlcharrefreplace").decode()
    if re.search(r"(?im)^\s*(\{\s*\d|@attribute\s.*\s(string|relational)\s*$)", text[: 1 << 18]):
        raise InputError(
            f"{path.name} has sparse rows, or string or relational attributes, which are not supported. "
            "Save it as CSV or libsvm"
        )
    records, metadata = loadarff(io.StringIO(_unquote_values(text.replace("\r\n", "\n")), newline=None))
    if not len(records):
        raise InputError(f"{path.name} has no rows")
    header = [_unescape(name).strip("'\"") for name in metadata.names()]
    nominal = {name for name, kind in zip(header, metadata.types(), strict=True) if kind == "nominal"}
    columns = [_convert_attribute(records[name]) for name in metadata.names()]
    return Table(path.name, header, columns, categorical_columns=nominal)


def _unquote_values(text: str) -> str:
    """Remove the quotes and padding of values, since SciPy infers one style from the first row of data."""

    def unquote_token(match: re.Match[str]) -> str:
        value = re.sub(r"\\(.)", r"\1", match["quoted"][1:-1]) if match["quoted"] else ""
        return re.sub(r"""[,'"%{}\t]|^ | $""", lambda character: f"&#{ord(character[0])};", value)

    header, *data = re.split(r"(?im)^(\s*@data\b.*)", text, maxsplit=1)
    header = re.sub(r"(?m)\{.*\}(?=\s*$)", lambda match: _TOKEN.sub(unquote_token, match[0]), header)
    if data and any(character in data[1] for character in "'\" "):
        data[1] = _TOKEN.sub(unquote_token, data[1])
    return "".join([header, *data])


def _convert_attribute(values: np.ndarray) -> Any:
    if values.dtype.kind == "f":
        return np.ascontiguousarray(values)
    text = TextColumn.encode(values.astype(str))
    missing = "NaT" if values.dtype.kind == "M" else "?"
    return TextColumn.encode(
        ["" if w == missing else _unescape(w) for w in text.strings.tolist()], text.codes
    )


def _unescape(text: str) -> str:
    return re.sub(r"&#(\d+);", lambda match: chr(int(match[1])), text)
