"""Transformers that convert tables and sparse matrices to dense numeric arrays."""

from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils import Tags
from sklearn.utils.validation import check_array, check_is_fitted, validate_data

from lcrc_dist.errors import InputError
from lcrc_dist.utils.memory import MAX_NUMBERS
from lcrc_dist.utils.typing import Array
from lcrc_dist.utils.validation import check_count, check_flag

_STRATEGIES = ("median", "mean", "most_frequent")
# Dates are encoded by their phase in each of these periods, in days.
_DATE_PERIODS = {"year": 365.2425, "week": 7.0, "day": 1.0}


class TableEncoder(TransformerMixin, BaseEstimator):
    """Encode a table with numeric, categorical and date columns and missing values as a numeric array.

    Numeric columns are imputed and standardized. A date column gives seven such columns: the time in days,
    and the sine and cosine of its phase in the year, the week and the day. Any other column is one-hot
    encoded, with a missing value as a category of its own. An unseen category is encoded as zeros.

    The statistics come from scikit-learn's `SimpleImputer`, `StandardScaler` and `OneHotEncoder`. They are
    kept as plain arrays, so a saved model loads without `trust`.

    Parameters
    ----------
    strategy : {"median", "mean", "most_frequent"}, default="median"
        The statistic of the training data that replaces a missing number or date.
    standardize : bool, default=True
        Whether to scale the numeric output columns to zero mean and unit variance.
    max_categories : int, default=50
        The maximum number of output columns per categorical column. Only the most frequent categories get
        one, and the others are encoded as zeros.

    Attributes
    ----------
    column_types_ : list of {"number", "date", "category"}
        The type of each input column.
    fill_values_ : ndarray of shape (n_numeric_outputs,)
        The replacement for a missing value in each numeric output column.
    mean_, scale_ : ndarray of shape (n_numeric_outputs,)
        The offset and the divisor of each numeric output column.
    categories_ : list of list of str
        The encoded categories of each categorical column. The empty string denotes a missing value.
    n_features_in_ : int
        The number of input columns.
    feature_names_in_ : ndarray of shape (n_features_in_,)
        The input column names, if `X` is a DataFrame.
    """

    def __init__(self, strategy: str = "median", standardize: bool = True, max_categories: int = 50) -> None:
        self.strategy = strategy
        self.standardize = standardize
        self.max_categories = max_categories

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Learn the fill values, the scales and the categories.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            The training samples. The columns of an array are numeric.
        y : array-like, default=None
            Ignored.

        Returns
        -------
        TableEncoder
            The fitted transformer.
        """
        from sklearn.impute import SimpleImputer
        from sklearn.preprocessing import StandardScaler

        X = self._validate_table(X, reset=True)
        self.check_settings(*X.shape)
        dtypes = X.dtypes if hasattr(X, "iloc") else [X.dtype] * X.shape[1]
        self.column_types_ = [
            "number" if dtype.kind in "biuf" else "date" if dtype.kind == "M" else "category"
            for dtype in dtypes
        ]
        numbers = self._extract_numbers(X)
        self.fill_values_ = self.mean_ = np.zeros(numbers.shape[1])
        self.scale_ = np.ones(numbers.shape[1])
        if numbers.size:
            imputer = SimpleImputer(strategy=self.strategy, keep_empty_features=True)
            numbers = imputer.fit_transform(numbers)
            self.fill_values_ = imputer.statistics_
        if numbers.size and self.standardize:
            scaler = StandardScaler().fit(numbers)
            self.mean_, self.scale_ = scaler.mean_, scaler.scale_
        self.categories_ = [self._fit_categories(column) for column in self._extract_categories(X)]
        return self

    def transform(self, X: Any) -> Array:
        """Encode samples.

        Parameters
        ----------
        X : DataFrame or array-like of shape (n_samples, n_features)
            Samples with the columns of the training data.

        Returns
        -------
        ndarray of shape (n_samples, n_outputs)
            The numeric columns, followed by the one-hot columns.
        """
        check_is_fitted(self, "categories_")
        X = self._validate_table(X, reset=False)
        numbers = self._extract_numbers(X)
        blocks = [(np.where(np.isnan(numbers), self.fill_values_, numbers) - self.mean_) / self.scale_]
        for column, categories in zip(self._extract_categories(X), self.categories_, strict=True):
            blocks.append(column[:, None] == np.array(categories))
        return np.ascontiguousarray(np.hstack(blocks))

    def get_feature_names_out(self, input_features: ArrayLike | None = None) -> np.ndarray:
        """Return the names of the output columns.

        Parameters
        ----------
        input_features : array-like of str, default=None
            The input column names. The default is `feature_names_in_`, or ``x0``, ``x1``, ...

        Returns
        -------
        ndarray of str objects
            One name per output column.
        """
        check_is_fitted(self, "categories_")
        if input_features is None:
            input_features = getattr(self, "feature_names_in_", [f"x{i}" for i in range(self.n_features_in_)])
        names = np.asarray(input_features, dtype=object)
        date_parts = ["days", *(f"{period}_{part}" for period in _DATE_PERIODS for part in ("sin", "cos"))]
        category_columns = zip(names[self._find_columns("category")], self.categories_, strict=True)
        return np.array(
            [
                *names[self._find_columns("number")],
                *(f"{name}_{part}" for name in names[self._find_columns("date")] for part in date_parts),
                *(f"{name}={category}" for name, categories in category_columns for category in categories),
            ],
            dtype=object,
        )

    def check_settings(self, n_samples: int, n_features: int) -> None:
        """Raise InputError if a parameter is invalid.

        Parameters
        ----------
        n_samples, n_features : int
            The shape of the training data.
        """
        if self.strategy not in _STRATEGIES:
            raise InputError(f"strategy must be one of {', '.join(_STRATEGIES)}; got {self.strategy!r}.")
        check_flag("standardize", self.standardize)
        check_count("max_categories", self.max_categories)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def _validate_table(self, X: Any, *, reset: bool) -> Any:
        if not hasattr(X, "iloc"):
            X = check_array(X, dtype=np.float64, ensure_all_finite="allow-nan", estimator=self)
        return validate_data(self, X, reset=reset, skip_check_array=True)

    def _find_columns(self, column_type: str) -> list[int]:
        return [index for index, each in enumerate(self.column_types_) if each == column_type]

    def _extract_numbers(self, X: Any) -> Array:
        """Return the numeric columns and the encoded date columns, with NaN for missing values."""
        if not hasattr(X, "iloc"):
            if set(self.column_types_) != {"number"}:
                raise InputError("X must be a DataFrame, because the training data has non-numeric columns.")
            return X
        blocks = [X.iloc[:, self._find_columns("number")].to_numpy(np.float64, na_value=np.nan)]
        for index in self._find_columns("date"):
            days = (X.iloc[:, index].to_numpy("datetime64[us]") - np.datetime64(0, "us")) / np.timedelta64(
                1, "D"
            )
            # The remainder makes the phase in the day exactly zero for dates without a time.
            phases = [2 * np.pi * (days % period) / period for period in _DATE_PERIODS.values()]
            blocks += [days, *(function(phase) for phase in phases for function in (np.sin, np.cos))]
        return np.column_stack(blocks)

    def _extract_categories(self, X: Any) -> list[np.ndarray]:
        return [
            X.iloc[:, index].to_numpy(object, na_value="").astype(str)
            for index in self._find_columns("category")
        ]

    def _fit_categories(self, column: np.ndarray) -> list[str]:
        from sklearn.preprocessing import OneHotEncoder

        # OneHotEncoder's limit includes one column for the infrequent categories.
        is_limited = len(np.unique(column)) > self.max_categories
        encoder = OneHotEncoder(max_categories=self.max_categories + 1 if is_limited else None)
        categories = encoder.fit(column[:, None]).categories_[0]
        return np.setdiff1d(categories, encoder.infrequent_categories_[0] if is_limited else []).tolist()


class Densifier(TransformerMixin, BaseEstimator):
    """Converts a sparse matrix or a DataFrame to an array, for a next step that accepts neither."""

    def fit(self, X: Any, y: ArrayLike | None = None) -> Self:
        """Do nothing, since the conversion has no state."""
        return self

    def transform(self, X: Any) -> np.ndarray:
        """Return `X` as an array."""
        if not hasattr(X, "toarray"):
            return np.asarray(X)
        check_dense_size(*X.shape)
        return X.toarray()

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.sparse = True
        return tags


def check_dense_size(sample_count: int, feature_count: int) -> None:
    """Raise InputError if a sparse matrix of this shape is too large to convert to an array."""
    if sample_count * feature_count > MAX_NUMBERS:
        raise InputError(
            f"this step needs dense input, but the {sample_count:,}×{feature_count:,} sparse matrix exceeds "
            f"the limit of {MAX_NUMBERS:,} dense values. Use a model that accepts sparse input, or reduce "
            'the dimension with [preprocess] kind = "sklearn.decomposition:TruncatedSVD"'
        )
