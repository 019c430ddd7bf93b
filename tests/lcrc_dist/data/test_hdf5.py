"""Large HDF5 datasets, which are read and checked block by block."""

import h5py
import numpy as np
import pytest

from lcrc_dist.errors import InputError
from tests.support.datasets import load_data

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

X = np.random.default_rng(0).random((701, 1000))


def write_hdf5(userblock_size=None, **dataset_options):
    with h5py.File("d.h5", "w", userblock_size=userblock_size) as file:
        file["y"] = np.arange(len(X)) % 2
        return file.create_dataset("x", X.shape, **dataset_options)[()]


@pytest.mark.parametrize(
    "options",
    [
        {"data": X},
        {"data": X, "dtype": "f4"},
        {"data": X, "dtype": ">f8"},
        {"data": X, "chunks": (100, 100)},
        {"data": X, "userblock_size": 512},
        {"dtype": "f8", "fillvalue": 3, "userblock_size": 512},
    ],
)
def test_the_values_equal_those_of_h5py(options):
    expected = write_hdf5(**options)
    np.testing.assert_array_equal(load_data("d.h5").X, expected)


@pytest.mark.parametrize(("row", "value"), [(0, np.nan), (300, np.inf), (700, -np.inf)])
def test_a_non_finite_value_in_any_block_is_an_error(row, value):
    invalid = X.copy()
    invalid[row, -1] = value
    write_hdf5(data=invalid)
    with pytest.raises(InputError, match=f"at row {row + 1}, column 1000"):
        load_data("d.h5")
