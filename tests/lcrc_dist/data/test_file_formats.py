"""Compressed text, workbooks, ARFF, HDF5, IDX, partitioned Parquet, and the limits on their size."""

import bz2
import gzip
import lzma
import struct
import subprocess
import sys
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pytest
import scipy.io
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse
from sklearn.datasets import dump_svmlight_file

from lcrc_dist.data.formats.text import decode_text
from lcrc_dist.errors import InputError
from tests.support.datasets import load_data, read_query_matrix
from tests.support.research_data import require_data_file

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")

IMAGES = np.random.default_rng(0).integers(1, 256, size=(12, 2, 3), dtype=np.uint8)
X = IMAGES.reshape(12, -1) / 4
Y = np.repeat([1, 2, 3], 4)
FRAME = pd.DataFrame(X).add_prefix("f").assign(label=Y)


def format_idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.astype("u1").tobytes()


@pytest.mark.parametrize(("module", "suffix"), [(gzip, "gz"), (bz2, "bz2"), (lzma, "xz")])
def test_compressed_text(module, suffix):
    FRAME.to_csv("d.csv", index=False, encoding="utf-16")
    dump_svmlight_file(X, Y, "d.svm")
    header = "".join(f"@attribute {name} numeric\n" for name in FRAME)
    Path("d.arff").write_text(f"@relation d\n{header}@data\n{FRAME.to_csv(index=False, header=False)}")
    for name in ("d.csv", "d.svm", "d.arff"):
        content = module.compress(Path(name).read_bytes())
        Path(f"{name}.{suffix}").write_bytes(content)
        data = load_data(f"{name}.{suffix}")
        assert (sparse.csr_array(data.X).toarray().tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
        Path(f"{name}.{suffix}").write_bytes(content[:-20])
        with pytest.raises(InputError, match="truncated"):
            load_data(f"{name}.{suffix}")


@given(st.text("0123.,\n−é€µ潦", min_size=1), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_unicode_text_is_decoded_exactly(text, encoding):
    assert decode_text(text.encode(encoding)) == text


def test_workbook_sheets():
    with pd.ExcelWriter("d.xlsx") as writer:
        pd.DataFrame(["Measurements", "Spring"]).to_excel(
            writer, sheet_name="About", index=False, header=False
        )
        FRAME.to_excel(writer, sheet_name="Data", index=False, startrow=2, startcol=1)
    data = load_data("d.xlsx")
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())
    with pd.ExcelWriter("d.xlsx", mode="a") as writer:
        FRAME[::2].to_excel(writer, sheet_name="Half", index=False)
    with pytest.raises(InputError, match=r"data.sheet .*'Data' \(13×7\) or 'Half'"):
        load_data("d.xlsx")
    assert load_data("d.xlsx", sheet="Half").X.tolist() == X[::2].tolist()
    assert read_query_matrix("d.xlsx", data, "Half").tolist() == X[::2].tolist()


def test_arff_attribute_types():
    Path("d.arff").write_text(
        "% comment\n@RELATION r\n@attribute 'größe' real\n@attribute doors {2,4}\n"
        "@attribute class {'é a',b}\n@data\n1.5,2,'é a'\n?,4,b\n2.5,?,b\n3.5,2,?\n",
        encoding="utf-8",
    )
    data = load_data("d.arff")
    expected = pd.DataFrame({"größe": [1.5, np.nan, 2.5], "doors": pd.Categorical(["2", "4", None])})
    pd.testing.assert_frame_equal(data.X, expected)
    assert data.y.tolist() == ["é a", "b", "b"]


def test_hdf5_with_a_test_group():
    with h5py.File("d.h5", "w") as file:
        file.update({"train/x": IMAGES[:8], "train/y": Y[:8], "test/x": IMAGES[5:], "test/y": Y[5:]})
        file["class_names"] = ["a", "b", "c"]
    data = load_data("d.h5")
    assert (data.image_shape, data.n_training) == ((2, 3), 8)
    assert data.X[8:].tolist() == (4 * X[5:]).tolist()


def test_idx():
    Path("images-ubyte.gz").write_bytes(gzip.compress(format_idx(IMAGES)))
    Path("labels-ubyte").write_bytes(format_idx(Y))
    data = load_data("images-ubyte.gz", y_path="labels-ubyte")
    assert (data.X.tolist(), data.y.tolist(), data.image_shape) == ((4 * X).tolist(), Y.tolist(), (2, 3))


def test_partitioned_parquet():
    FRAME.to_parquet("parts", partition_cols=["label"])
    Path("parts/_SUCCESS").touch()
    data = load_data("parts")
    assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), Y.tolist())


def test_libsvm_detection():
    Path("d.txt").write_text("1 1:1.5E-4 2:1E+2\n-1 2:3E0\n")
    assert load_data("d.txt").X.toarray().tolist() == [[1.5e-4, 100], [0, 3]]
    Path("d.tsv").write_text("1\t12:30\t0.5\n2\t13:45\t1.5\n" * 2)
    assert load_data("d.tsv", y=1, ignore=[2]).X.tolist() == [[0.5], [1.5]] * 2


def test_matlab_string_object_is_listed_as_unusable():
    path = Path(scipy.io.matlab.__file__).parent / "tests/data/testmatlabstring_7_WIN64.mat"
    if not path.exists():
        pytest.skip("needs SciPy's test data")
    with pytest.raises(InputError, match=r"'matstring1' \(unusable: a MATLAB object"):
        load_data(path)
    scipy.io.savemat("plain.mat", {"x": X, "y": Y})
    Path("d.mat").write_bytes(path.read_bytes() + Path("plain.mat").read_bytes()[128:])
    assert load_data("d.mat").X.tolist() == X.tolist()


def test_large_sparse_matlab_matrix_stays_sparse():
    matrix = sparse.random_array((20_000, 900_000), density=1e-6, rng=0, format="csc")
    scipy.io.savemat("d.mat", {"x": matrix, "y": np.arange(20_000) % 2})
    assert (matrix != load_data("d.mat").X).nnz == 0


def test_sparse_indices_are_validated():
    np.savez("d.npz", format="csr", shape=[2, 2], data=[1.0], indices=[10**6], indptr=[0, 1, 1])
    with pytest.raises(InputError, match="corrupt"):
        load_data("d.npz", y=[0, 1])


def test_oversized_input_is_rejected_before_allocation():
    Path("d.csv.gz").write_bytes(gzip.compress(b"0,1\n" * 10_000_000))
    Path("idx").write_bytes(struct.pack(">4B3I", 0, 0, 8, 3, 10**5, 10**3, 10**3))
    with h5py.File("d.h5", "w") as file:
        file.create_dataset("x", (10**6, 10**4), "f8")
    workbook = openpyxl.Workbook()
    workbook.active["A1"] = workbook.active["XFD1048576"] = 1
    workbook.save("d.xlsx")
    for path in ("d.csv.gz", "idx", "d.h5", "d.xlsx"):
        with pytest.raises(InputError, match="too large"):
            load_data(path)
    with pytest.raises(InputError, match=r"image_shape.*too large"):
        load_data(x=IMAGES, y=Y, image_shape=[50_000, 5000])


@pytest.mark.skipif(sys.platform != "linux", reason="needs RLIMIT_AS")
def test_address_space_limit_is_checked_before_allocation():
    np.savez("d.npz", x=IMAGES, y=Y)
    code = """
import resource, psutil
from lcrc_dist.data import DataTable, load_dataset
resource.setrlimit(resource.RLIMIT_AS, (psutil.Process().memory_info().vms + 10**9,) * 2)
load_dataset(DataTable(path="d.npz", image_shape=(5000, 5000)), ".")
"""
    assert (
        "needs 2.40 GB of memory"
        in subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    )


@pytest.mark.parametrize(
    ("name", "keys", "shape", "class_count"),
    [
        ("tables/penguins.csv", {}, (344, 6), 3),
        ("tables/mpg.csv", {"y": "mpg"}, (398, 7), None),
        ("tables/winequality-red.csv", {}, (1599, 11), 6),
        ("tables/diabetes.arff", {}, (768, 8), 2),
        ("tables/Raisin_Dataset.xlsx", {}, (900, 7), 2),
        ("images/train_catvnoncat.h5", {}, (209, 4096), 2),
    ],
)
def test_public_data_sets(name, keys, shape, class_count):
    data = load_data(require_data_file(name), **keys)
    assert (data.X.shape, len(set(data.y)) if data.target_type == "classes" else None) == (shape, class_count)
