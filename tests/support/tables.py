"""Synthetic tables."""

import numpy as np
import pandas as pd


def make_mixed_table(row_count=160):
    """Return a table with numbers, categories, dates and missing values, and labels that need two columns."""
    rng = np.random.default_rng(0)
    is_long, is_red = rng.random((2, row_count)) < 0.5
    frame = pd.DataFrame(
        {
            "length": 1000 * (is_long + rng.normal(1, 0.05, row_count)),
            "color": np.where(is_red, "red", "blue"),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(700, size=row_count), unit="D"),
        }
    )
    labels = np.where(is_long, "large", np.where(is_red, "cherry", "berry"))
    return frame.mask(rng.random(frame.shape) < 0.02), labels
