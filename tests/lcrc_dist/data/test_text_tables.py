"""One small table, saved in the ways that people save tables."""

import csv
import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lcrc_dist.data import DataTable, limits, load_dataset
from lcrc_dist.data.config import MatrixSourceConfig
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError

X = np.random.default_rng(0).normal(size=(12, 3)).round(2) * [1, 10_000, 1] + [0, 0.5, 0]
LABELS = ["Müller", "big cat", "none"] * 4
HEADER = ["length", "mass", "größe", "species"]
ROWS = [[*map(str, row), label] for row, label in zip(X.tolist(), LABELS, strict=True)]


def format_csv(rows=(HEADER, *ROWS), **dialect):
    buffer = io.StringIO()
    csv.writer(buffer, **{"lineterminator": "\n", **dialect}).writerows(rows)
    return buffer.getvalue()


def format_numbers(format_number):
    return [
        HEADER,
        *([*map(format_number, row), label] for row, label in zip(X.tolist(), LABELS, strict=True)),
    ]


@pytest.fixture
def load_text(tmp_path):
    def load_text(content, **keys):
        (tmp_path / "table.csv").write_bytes(content if isinstance(content, bytes) else content.encode())
        return load_dataset(DataTable.parse({"path": "table.csv", **keys}), tmp_path)

    return load_text


GERMAN = str.maketrans(".,", ",.")
SAME_TABLE = {
    "plain": format_csv(),
    "no header": format_csv(ROWS),
    "tabs": format_csv(delimiter="\t"),
    "bars": format_csv(delimiter="|"),
    "spaces": format_csv(delimiter=" ").replace(" -", "   -"),
    "space after commas": format_csv().replace(",", ", "),
    "Windows line ends": format_csv(lineterminator="\r\n"),
    "old Mac line ends": format_csv(lineterminator="\r"),
    "all quoted": format_csv(quoting=csv.QUOTE_ALL),
    "byte-order mark": format_csv().encode("utf-8-sig"),
    "UTF-16": format_csv(delimiter="\t").encode("utf-16"),
    "Windows-1252": format_csv(delimiter=";").encode("cp1252"),
    "decimal commas": format_csv(format_numbers(lambda v: str(v).translate(GERMAN)), delimiter=";"),
    "quoted decimal commas": format_csv(format_numbers(lambda v: str(v).translate(GERMAN))),
    "thousands": format_csv(format_numbers("{:,}".format)),
    "German thousands": format_csv(format_numbers(lambda v: f"{v:,}".translate(GERMAN)), delimiter=";"),
    "minus signs": format_csv().replace("-", "−"),
    "percent": format_csv(format_numbers(lambda v: f"{100 * v:.6f}%")),
    "sep line": "sep=;\n" + format_csv(delimiter=";"),
    "titles": "Measurements, spring\n\nBy: me\n" + format_csv(),
    "padded titles": "Measurements,,,\nDate:,2024,,\n,,,\n" + format_csv(),
    "title and no header": "Measurements\n" + format_csv(ROWS),
    "units": format_csv([HEADER, ["cm", "g", "m", ""], *ROWS]),
    "empty rows": format_csv([HEADER, [], *ROWS[:5], [""] * 4, ["  "], *ROWS[5:], [""] * 4, []]),
    "empty columns": format_csv([["", *row, ""] for row in (HEADER, *ROWS)]),
    "comments": "# made by a script\n# " + format_csv() + "# the end\n",
    "footer": format_csv() + "\nExported on Monday\n",
    "pandas index": format_csv([["", *HEADER], *([number, *row] for number, row in enumerate(ROWS))]),
    "R row names": format_csv([HEADER, *([number + 1, *row] for number, row in enumerate(ROWS))]),
    "numbered columns": format_csv([[0, 1, 2, 3], *ROWS]),
    "label first": format_csv([[row[-1], *row[:-1]] for row in (HEADER, *ROWS)]),
    "remarks": format_csv([[*HEADER, "Notes"], *([*row, "two\nlines" * (row is ROWS[3])] for row in ROWS)]),
    "decomposed accent": format_csv().replace("ü", "u\u0308", 1),
}


@pytest.mark.parametrize("form", SAME_TABLE)
def test_every_form_gives_the_same_data(load_text, form):
    data = load_text(SAME_TABLE[form])
    np.testing.assert_allclose(data.X, X, rtol=1e-12)
    assert data.y.tolist() == LABELS
    assert data.sources[-1] == "row 12"
    assert data.X.flags.c_contiguous


def replace_cell(row, column, value):
    rows = [list(cells) for cells in ROWS]
    rows[row - 1][column - 1] = value
    return format_csv([HEADER, *rows])


def prepend_column(name, cells):
    return format_csv([[name, *HEADER], *([cell, *row] for cell, row in zip(cells, ROWS, strict=True))])


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (replace_cell(1, 1, "inf"), "infinite value at row 1, column 'length'"),
        (replace_cell(1, 1, "about 3"), "row 1, column 'length' is 'about 3'"),
        (replace_cell(1, 1, "about 3").partition("\n")[2], "row 1, column 1 is 'about 3'"),
        (replace_cell(9, 3, "1,5"), "is '1,5'.*data.decimal"),
        (replace_cell(5, 4, "Big Cat"), "'big cat' and 'Big Cat' .*data.case_sensitive"),
        (format_csv([HEADER, *ROWS[:4], ROWS[4][:3], *ROWS[5:]]), "line 6 has 3 cells"),
        (format_csv([ROWS[0][1:], *ROWS[1:]]), "line 1 has 3 cells"),
        (prepend_column("id", [5, 3] * 6), r"'id' may be an id.*data.ignore = \[\"id\"\]"),
        (prepend_column("sample", range(12)), "'sample' may be an id"),
        (format_csv([[0.5, n % 2, n % 3] for n in range(12)]), "any of the columns 2, 3. Set data.y"),
        (format_csv([row[:3] for row in (HEADER, *ROWS)]), "none of the columns .* data.y_path"),
        ("a;b\n1,234;x\n2,345;y\n", "'1,234' could have .*data.decimal"),
        ("a;b\n1.234;x\n2.345;y\n", "'1.234' could have .*data.decimal"),
        (format_csv([HEADER, *ROWS[::3]]), "only one class, 'Müller'"),
        (format_csv([HEADER]), "no rows"),
        ("\n\n", "no rows"),
        ("", "is empty"),
        (bytes(range(256)), "neither a supported format nor text"),
    ],
    ids=lambda value: value[:30] if isinstance(value, str) and "\n" not in value else "",
)
def test_ambiguous_and_invalid_tables_name_the_cause(load_text, content, message):
    with pytest.raises(InputError, match=message):
        load_text(content)


def test_keys_resolve_ambiguity(load_text):
    assert load_text(prepend_column("id", range(12)), ignore="ID").feature_names == tuple(HEADER[:3])
    assert load_text(prepend_column("id", range(12)), ignore=[]).X.shape == (12, 4)
    assert load_text(format_csv(), x=["größe", 1]).X.tolist() == X[:, [2, 0]].tolist()
    assert load_text(replace_cell(5, 4, "Big Cat"), case_sensitive=False).y.tolist() == LABELS
    assert load_text(replace_cell(5, 4, "Big Cat"), case_sensitive=True).y[4] == "Big Cat"
    assert load_text("a;b\n1,234;x\n2,345;y\n", decimal=",", y="b").X[0, 0] == 1.234
    assert load_text("a;b\n1,234;x\n2,345;y\n", decimal=".", y=-1).X[0, 0] == 1234
    assert load_text(format_csv([[400, 410, 420, "kind"], *ROWS]), header=True).feature_names == (
        "400",
        "410",
        "420",
    )


def test_a_number_that_is_also_a_heading_is_rejected(load_text):
    with pytest.raises(InputError, match="in quotes"):
        load_text(format_csv([[0, 1, 2, 3], *ROWS]), y=3)


def test_columns_give_sources_groups_and_flags(load_text):
    names = [f"{number}.png" for number in range(12)]
    assert load_text(prepend_column("file", names)).sources.tolist() == names
    grouped = load_text(prepend_column("patient", ["p", "q"] * 6), groups="patient")
    assert (grouped.groups.tolist(), grouped.X.shape) == (["p", "q"] * 6, (12, 3))
    assert load_text(prepend_column("tame", ["TRUE", "FALSE"] * 6)).X[:, 0].tolist() == [1, 0] * 6


def test_types_that_change_after_the_first_block(load_text):
    """Across Arrow's blocks: an integer column turns fractional, and remarks span lines."""
    rows = [[number % 7, 0.5, "ab"[number % 2], "x\n" * 30] for number in range(40_000)]
    rows[-1][0] = 0.25
    data = load_text(format_csv([["a", "b", "label", "note"], *rows]))
    assert data.X.tolist() == [row[:2] for row in rows]


def test_limits_are_checked_before_reading(tmp_path, load_text):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(limits.MAX_TEXT_BYTES + 1)
    with pytest.raises(InputError, match="too large"):
        load_dataset(DataTable(path="huge.csv"), tmp_path)
    with pytest.raises(InputError, match="100,001 columns"):
        load_text(("1," * limits.MAX_COLUMNS + "1\n") * 2)


@given(
    shape=st.tuples(st.integers(2, 30), st.integers(2, 12)),
    marks=st.sampled_from([",.", ";,", "\t.", "\t,", ";."]),
    header=st.booleans(),
    index=st.booleans(),
    encoding=st.sampled_from(["utf-8", "utf-8-sig", "utf-16", "cp1252"]),
    seed=st.integers(0, 99),
)
def test_matrices_with_missing_values_round_trip_through_pandas(
    tmp_path_factory, shape, marks, header, index, encoding, seed
):
    rng = np.random.default_rng(seed)
    matrix = rng.normal(size=shape)
    matrix[1:, 1:][rng.random((shape[0] - 1, shape[1] - 1)) < 0.3] = np.nan
    names = [f"µ{index} (°C)" for index in range(shape[1])]
    path = Path(tmp_path_factory.getbasetemp(), "matrix.csv")
    pd.DataFrame(matrix, columns=names).to_csv(
        path, sep=marks[0], decimal=marks[1], header=header, index=header and index, encoding=encoding
    )
    actual, actual_names = MatrixReader(MatrixSourceConfig(path=path), Path()).read_matrix(allow_missing=True)
    np.testing.assert_array_equal(actual, matrix)
    assert actual_names == (names if header else None)
