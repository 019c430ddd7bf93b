import numpy as np
import pandas as pd
import pytest
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import check_estimator

from lcrc_dist import TableEncoder


def make_frame(seed, colors):
    rng = np.random.default_rng(seed)
    frame = pd.DataFrame({"a": rng.normal(5, 2, 60), "color": rng.choice(colors, 60), "b": rng.random(60)})
    return frame.mask(rng.random(frame.shape) < 0.1).astype({"color": "category"})


@pytest.mark.parametrize("strategy", ["median", "mean"])
def test_encoding_equals_a_column_transformer(strategy):
    train, queries = make_frame(0, ["red", "green"]), make_frame(1, ["red", "green", "unseen"])
    reference = make_column_transformer(
        (make_pipeline(SimpleImputer(strategy=strategy), StandardScaler()), ["a", "b"]),
        (
            make_pipeline(
                SimpleImputer(strategy="constant", fill_value=""),
                OneHotEncoder(handle_unknown="ignore", sparse_output=False),
            ),
            ["color"],
        ),
    )
    encoder = TableEncoder(strategy).fit(train)
    np.testing.assert_allclose(encoder.transform(queries), reference.fit(train).transform(queries))
    assert encoder.get_feature_names_out().tolist() == ["a", "b", "color=", "color=green", "color=red"]


def test_only_the_most_frequent_categories_get_a_column():
    encoder = TableEncoder(max_categories=2).fit(pd.DataFrame({"letter": list("abbbccd")}))
    assert encoder.transform(pd.DataFrame({"letter": list("abc")})).tolist() == [[0, 0], [1, 0], [0, 1]]


def test_dates_give_a_trend_and_periodic_columns():
    dates = pd.to_datetime(["1970-01-01 00:00", "1970-01-08 06:00", None, "1970-01-15 00:00"])
    encoder = TableEncoder(standardize=False).set_output(transform="pandas")
    encoded = encoder.fit_transform(pd.DataFrame({"t": dates}))
    assert encoded["t_days"].tolist() == [0, 7.25, 7.25, 14]
    np.testing.assert_allclose(encoded["t_day_sin"], [0, 1, 0, 0])
    np.testing.assert_allclose(encoded["t_week_cos"][[0, 3]], 1)


def test_scikit_learn_estimator_checks():
    check_estimator(TableEncoder())
