"""Tables as databases, Weka, Stata and MovieLens export them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from lcrc_dist.data import DataTable, MissingLabelsError, load_dataset
from lcrc_dist.data.formats.registry import read_arrays
from lcrc_dist.errors import InputError
from tests.support.datasets import load_data

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

VALUES = np.random.default_rng(0).normal(size=24).round(3)
FRAME = pd.DataFrame({"a": VALUES, "label": ["ash", "elm"] * 12})
CITIES = ["Bern", "Graz", "Lyon"] * 8


@pytest.mark.parametrize(
    "columns",
    [
        {"a": VALUES, "SalePrice": VALUES + 9, "city": CITIES},
        {"a": VALUES, "monthly rent": VALUES + 9, "rooms": [1, 2, 3] * 8},
        {"city": CITIES, "a": VALUES, "y": VALUES + 9},
        {"city": CITIES, "a": VALUES, "weight": VALUES + 9},
    ],
    ids="-".join,
)
def test_a_plausible_regression_target_is_not_silently_a_feature(columns):
    pd.DataFrame(columns).to_csv("d.csv", index=False)
    class_column, target = sorted(set(columns) - {"a"}, key=lambda name: name not in ("city", "rooms"))
    with pytest.raises(MissingLabelsError, match=f"any of the columns .*'{target}'"):
        load_dataset(DataTable(path="d.csv"), Path())
    assert load_dataset(DataTable(path="d.csv"), Path(), "classes").y.tolist() == columns[class_column]


@pytest.mark.parametrize("names", [["x", "y", "city"], ["city", "pixel1", "pixel2"]], ids="-".join)
def test_coordinates_and_numbered_columns_are_not_regression_targets(names):
    columns = {name: CITIES if name == "city" else VALUES + index for index, name in enumerate(names)}
    pd.DataFrame(columns).to_csv("d.csv", index=False)
    assert load_dataset(DataTable(path="d.csv"), Path()).y.tolist() == CITIES


def test_parquet_strings_are_codes_or_numbers_and_durations_are_seconds():
    codes, durations = ["01234", "90210", "10001"] * 8, pd.to_timedelta([90, None, 1.5] * 8, "s")
    FRAME.assign(a=VALUES.astype(str), zip=codes, duration=durations).to_parquet("d.parquet")
    X = load_data("d.parquet").X
    np.testing.assert_array_equal(X["a"], VALUES)
    np.testing.assert_array_equal(X["duration"], [90, np.nan, 1.5] * 8)
    assert X["zip"].tolist() == codes


def test_strings_of_digits_need_a_column_type():
    FRAME.assign(store=["12", "7", "30"] * 8).to_parquet("d.parquet")
    with pytest.raises(InputError, match="'store' has strings of digits"):
        load_data("d.parquet")
    assert load_data("d.parquet", column_types={"store": "number"}).X[:3, 1].tolist() == [12, 7, 30]
    assert load_data("d.parquet", column_types={"store": "category"}).X["store"][0] == "12"


@pytest.mark.parametrize("marker", [".", "unknown"])
def test_missing_values_apply_to_words_among_numbers(marker):
    FRAME.assign(a=[*VALUES[:5], marker, *VALUES[6:]]).to_csv("d.csv", index=False)
    with pytest.raises(InputError, match=r"not a number\. Fix the cell.*data\.missing_values"):
        load_data("d.csv")
    actual = load_data("d.csv", missing_values=[marker]).X["a"]
    np.testing.assert_array_equal(actual, [*VALUES[:5], np.nan, *VALUES[6:]])


def test_the_error_identifies_a_repeated_header():
    Path("d.csv").write_text(2 * FRAME.to_csv(index=False))
    with pytest.raises(InputError, match=r"row 25, .* header is repeated"):
        load_data("d.csv")


@pytest.mark.parametrize("separator", [",", ", ", " , ", "\t"])
@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_arff_values_may_be_quoted_in_any_row(separator, newline):
    spellings = ["sunny", "'light rain'", '"hot, dry"', r"'it\'s 5%'"]
    lines = [
        "@relation weather",
        "@attribute 'wind speed' real",
        f"@attribute outlook {{{', '.join(spellings)}}}",
        "@data",
        "% Monday's rows",
        *(f"{index}.5{separator}{spelling}" for index, spelling in enumerate(spellings)),
    ]
    Path("d.arff").write_text("\n".join(lines) + "\n", newline=newline)
    arrays = read_arrays("d.arff")
    assert arrays["wind speed"].tolist() == [0.5, 1.5, 2.5, 3.5]
    assert arrays["outlook"].tolist() == ["sunny", "light rain", "hot, dry", "it's 5%"]


def test_double_colons_separate_columns():
    Path("ratings.dat").write_text("1::1193::5\n1::661::3.5\n2::914::3\n")
    columns = [column.tolist() for column in read_arrays("ratings.dat").values()]
    assert columns == [[1, 1, 2], [1193, 661, 914], [5, 3.5, 3]]
