import pickle
import subprocess
import sys
from pathlib import Path
from urllib.error import URLError

import h5py
import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import sparse
from scipy.io import loadmat, savemat
from sklearn import datasets
from sklearn.utils import Bunch

from lcrc_dist.data import (
    read_image,
    read_image_directory,
)
from lcrc_dist.errors import InputError
from tests.support.datasets import load_data, read_query_matrix
from tests.support.research_data import require_data_file

IMAGES = np.random.default_rng(0).integers(1, 256, size=(12, 5, 4), dtype=np.uint8)
X = IMAGES.reshape(12, -1) * 1.0
Y = np.repeat([3, 1, 2], 4)
NAMES = np.array(["ann", "bo", "céline"])[Y - 1]
FRAME = pd.DataFrame(X + 0.5).add_prefix("f")

pytestmark = pytest.mark.usefixtures("change_to_tmp_path")


def save_images(directory, names, images=IMAGES):
    for name, image in zip(names, images, strict=False):
        Path(directory, name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(Path(directory, name))


@pytest.mark.parametrize(
    ("variables", "labels"),
    [
        ({"fea": X, "gnd": Y * 1.0}, Y),
        ({"fea": X.T, "gnd": Y[:, None], "size": [5, 4], "about": "faces", "serial": np.arange(12)}, Y),
        ({"set": {"inner": {"a": X}, "b": Y}}, Y),
        ({"a": sparse.csc_array(X), "b": NAMES.astype(object)}, NAMES),
        ({"a": X, "b": NAMES}, NAMES),
        ({"a": X, "b": np.eye(3)[Y - 1]}, Y - 1),
        ({"a": X.T, "b": 2 * np.eye(3)[Y - 1].T - 1}, Y - 1),
    ],
)
def test_matlab_layouts(variables, labels):
    savemat("d.mat", variables)
    data = load_data("d.mat")
    assert sparse.csr_array(data.X).toarray().tolist() == X.tolist()
    assert sparse.issparse(data.X) == any(map(sparse.issparse, variables.values()))
    assert data.y.tolist() == labels.tolist()
    assert data.y.dtype.kind == labels.dtype.kind
    assert "12 samples" in data.notes[0]


def test_row_reshapes_to_its_image():
    savemat("last.mat", {"x": IMAGES.transpose(1, 2, 0), "y": Y})
    np.savez("first.npz", x=IMAGES, y=Y)
    np.savez("channel.npz", x=IMAGES[:, None], y=Y)
    np.savez("color.npz", x=np.stack([IMAGES] * 3, axis=-1), y=Y)
    for path in ("last.mat", "first.npz", "channel.npz", "color.npz"):
        data = load_data(path)
        assert data.image_order == ("F" if path == "last.mat" else "C")
        np.testing.assert_allclose(data.X[7].reshape(data.image_shape, order=data.image_order), IMAGES[7])
    assert load_data("first.npz", image_shape=[3, 2]).X.shape == (12, 6)


@pytest.mark.parametrize(
    ("variables", "message", "keys"),
    [
        ({"a": X[:, :12], "b": Y}, "data.samples", {"samples": "rows"}),
        ({"a": X[:, :5], "b": Y, "c": X}, r"'c' \(12×20\).*data.x to 'a' or 'c'", {"x": "a"}),
        ({"a": X[:, :5], "b": Y, "c": Y % 2}, "data.y to 'b' or 'c'", {"y": "b"}),
        ({"a": X[:, :5], "b": Y, "c": Y % 2}, "data.y to", {"groups": "c"}),
    ],
)
def test_ambiguous_variables_name_the_key(variables, message, keys):
    np.savez("d.npz", **variables)
    with pytest.raises(InputError, match=message):
        load_data("d.npz")
    data = load_data("d.npz", **keys)
    assert (data.X.tolist(), data.y.tolist()) == (variables["a"].tolist(), Y.tolist())


@pytest.mark.parametrize(
    "names", ["x_train y_train x_test y_test", "Xtr Ytr Xte Yte", "tr_dat tr_ls tt_dat tt_ls"]
)
def test_a_file_with_its_own_test_set(names):
    np.savez("d.npz", **dict(zip(names.split(), [X[::2], Y[::2], X[1::2], Y[1::2]], strict=True)))
    data = load_data("d.npz")
    assert data.X[data.given_tests["test"]].tolist() == X[1::2].tolist()
    assert data.X[: data.n_training].tolist() == X[::2].tolist()
    with pytest.raises(InputError, match="its own test set"):
        load_data("d.npz", test_fraction=0.2)


def test_labels_in_a_second_file():
    np.save("x.npy", X)
    np.save("y.npy", NAMES)
    np.savetxt("x.txt", X.T)
    Path("y.txt").write_text("\n".join(NAMES), encoding="utf-8")
    pd.DataFrame({"id": range(12), "who": NAMES}).to_csv("y.csv", index=False)
    for path, y_path in [("x.npy", "y.npy"), ("x.npy", "y.txt"), ("x.txt", "y.csv")]:
        data = load_data(path, y_path=y_path)
        assert (data.X.tolist(), data.y.tolist()) == (X.tolist(), NAMES.tolist())
    np.save("y.npy", Y[:-1])
    with pytest.raises(InputError, match="11 labels"):
        load_data("x.npy", y_path="y.npy")


def test_parquet_and_data_frames():
    FRAME.assign(who=pd.Categorical(NAMES)).set_axis(range(0, 36, 3)).iloc[[*range(12)]].to_parquet(
        "d.parquet"
    )
    pd.DataFrame({"embedding": list(X + 0.5), "label": NAMES}).to_parquet("lists.parquet")
    for data in (
        load_data("d.parquet"),
        load_data("lists.parquet"),
        load_data(x=FRAME.assign(who=NAMES), y="who"),
        load_data(x=FRAME, y=pd.Series(NAMES)),
        load_data(x=(X + 0.5).tolist(), y=NAMES.tolist()),
    ):
        assert (data.X.tolist(), data.y.tolist()) == ((X + 0.5).tolist(), NAMES.tolist())
        assert data.y.dtype.kind == "U"


def test_test_tables_are_matched_by_name():
    FRAME.assign(who=NAMES).to_csv("train.csv", index=False)
    FRAME.assign(who=NAMES).iloc[:2, ::-1].to_csv("test.csv", index=False)
    for data in (
        load_data("train.csv", test_path="test.csv"),
        load_data(x=FRAME, y=Y, test_x=FRAME.iloc[:2, ::-1], test_y=Y[:2]),
    ):
        assert data.X[12:].tolist() == data.X[:2].tolist()
        assert data.sources[12] == "test: row 1"


@pytest.mark.parametrize("zero_based", [False, True])
def test_libsvm_files_align_despite_omitted_zeros(zero_based):
    inner = X[:3] * [0, *[1] * 18, 0]
    datasets.dump_svmlight_file(X, Y, "train", zero_based=zero_based)
    datasets.dump_svmlight_file(inner, Y[:3], "test", zero_based=zero_based)
    data = load_data("train", test_path="test")
    assert data.X.toarray().tolist() == [*X.tolist(), *inner.tolist()]
    assert read_query_matrix("test", data).toarray().tolist() == inner.tolist()


def test_a_folder_for_each_class():
    suffixes = ["png", "PGM", "bmp", "tif"]
    names = [
        f"s{label}/{index}.{suffixes[n]}" for label in (1, 2, 10) for n, index in enumerate((1, 2, 10, 11))
    ]
    save_images("faces", names)
    for name_to_skip in ("README", "s1/Thumbs.db", "s1/._1.png"):
        Path("faces", name_to_skip).write_text("not an image")
    Image.fromarray(IMAGES[0]).convert("RGBA").save("faces/s1/1.png")
    data = load_data("faces")
    assert (data.X.tolist(), data.sources.tolist(), data.image_shape) == (X.tolist(), names, (5, 4))
    assert data.y.tolist() == [name.split("/")[0] for name in names]
    assert "'README'" in " ".join(data.notes)

    Image.new("RGB", (40, 50), (90, 90, 90)).save("faces/s10/12.jpg")
    with pytest.raises(InputError, match=r"'s10/12.jpg' is 50×40.*image_shape"):
        load_data("faces")
    np.testing.assert_allclose(load_data("faces", image_shape=[5, 4]).X[-1], 90, atol=1)
    Path("faces/s2/2.PGM").write_bytes(b"P5 4 5 255 ab")
    with pytest.raises(InputError, match=r"2\.PGM is corrupt"):
        load_data("faces", image_shape=[5, 4])


def test_depth_orientation_and_colour_of_images():
    Image.fromarray(IMAGES[0].astype(np.uint16) * 257).save("deep.png")
    assert read_image("deep.png").tolist() == IMAGES[0].tolist()
    exif = Image.Exif()
    exif[0x0112] = 6  # to be turned clockwise
    Image.fromarray(IMAGES[0]).save("turned.png", exif=exif)
    assert read_image("turned.png").tolist() == np.rot90(IMAGES[0], -1).tolist()
    color = IMAGES[:3].transpose(1, 2, 0)
    save_images("frames", ["9.png", "10.png"], [color, IMAGES[4]])
    stack, names = read_image_directory("frames", color=True)
    assert (names, stack[0].tolist()) == (["9.png", "10.png"], color.tolist())
    assert read_image_directory("frames", (2, 3))[0].shape == (2, 2, 3)


def test_queries_match_the_training_layout():
    savemat("train.mat", {"x": IMAGES.transpose(1, 2, 0), "y": Y})
    data = load_data("train.mat")
    save_images("new", [f"{number}.png" for number in range(12)])
    np.save("stack.npy", IMAGES)
    savemat("columns.mat", {"q": data.X.T, "other": np.ones((2, 2))})
    for path in ("train.mat", "new", "stack.npy", "columns.mat"):
        assert read_query_matrix(path, data).tolist() == data.X.tolist()
    np.save("image.npy", IMAGES[3])
    np.save("row.npy", data.X[3])
    np.savetxt("row.csv", data.X[3:4], delimiter=",")
    for path in ("new/3.png", "image.npy", "row.npy", "row.csv"):
        assert read_query_matrix(path, data).tolist() == data.X[3:4].tolist()
    np.save("narrow.npy", X[:, :7])
    with pytest.raises(InputError, match="20 features"):
        read_query_matrix("narrow.npy", data)


@pytest.mark.parametrize("header", [True, False])
def test_queries_with_and_without_label_and_id(header):
    table = pd.DataFrame(X.astype(int)).add_prefix("f")
    table.insert(4, "label", Y)
    table.insert(0, "id", range(12))
    table.to_csv("all.csv", index=False, header=header)
    table.drop(columns=["id", "label"]).to_csv("bare.csv", index=False, header=header)
    data = load_data("all.csv", y=6, ignore=[1])
    assert (
        read_query_matrix("all.csv", data).tolist()
        == read_query_matrix("bare.csv", data).tolist()
        == X.tolist()
    )


class PicklePayload:
    def __reduce__(self):
        return Path("executed").touch, ()


def test_pickles_are_never_loaded():
    np.savez("d.npz", x=X, y=np.array([PicklePayload()] * 12))
    for name in ("d.pkl", "d.npy"):
        Path(name).write_bytes(pickle.dumps(PicklePayload()))
    for name in ("d.npz", "d.pkl", "d.npy"):
        with pytest.raises(InputError, match=r"pickle|not a NumPy file"):
            load_data(name)
    assert not Path("executed").exists()


@pytest.mark.parametrize("suffix", ["npz", "mat", "parquet"])
def test_truncated_files_are_rejected(suffix):
    np.savez("d.npz", x=X, y=Y)
    savemat("d.mat", {"x": X, "y": Y})
    FRAME.to_parquet("d.parquet")
    Path(f"cut.{suffix}").write_bytes(Path(f"d.{suffix}").read_bytes()[:900])
    with pytest.raises(InputError, match="corrupt, truncated"):
        load_data(f"cut.{suffix}")


def test_sizes_are_rejected_from_the_header():
    with Path("d.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**6, 10**4)}
        )
    Path("wide").write_text("1 1:1 999999999:1\n2 1:1\n")
    for name in ("d.npy", "wide"):
        with pytest.raises(InputError, match="too large"):
            load_data(name)


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({"path": "dat.npz"}, "no such file or directory. Did you mean 'data.npz'"),
        ({"path": "data.npz", "x": "feat"}, "no variable 'feat'. Did you mean 'fea'"),
        ({"path": "data.npz", "image_shape": [4, 4]}, "16 pixels"),
        ({"path": "data.npz", "samples": "columns"}, "columns do not match the 12 labels"),
        ({"path": "data.npz", "test_x": X[:, :3], "test_y": Y}, "3 features"),
        ({"path": "data.npz", "test_x": X, "test_y": NAMES}, "no label of test set"),
        ({"x": np.where(X[2, 6] == X, np.nan, X), "y": Y}, "NaN .* at row 3, column 7"),
        ({"x": X, "y": [None, *NAMES[1:]]}, "no value in row 1"),
        ({"x": X * 1j, "y": Y}, "real matrix"),
        ({"x": X}, "data.y"),
        ({"x": X, "y": Y, "groups": [1, 2]}, "2 groups"),
        ({"builtin": "digits", "groups": "writer"}, "data.groups"),
        ({}, "set path"),
    ],
)
def test_invalid_input_names_its_cause(keys, message):
    np.savez("data.npz", fea=X, gnd=Y)
    with pytest.raises(InputError, match=message):
        load_data(**keys)


def test_builtins(monkeypatch):
    digits, data = datasets.load_digits(), load_data(builtin="digits")
    assert (digits.data == data.X).all() and (data.y == digits.target).all() and data.image_shape == (8, 8)

    def raise_offline():
        raise URLError("no route")

    people = Bunch(images=IMAGES, target=Y - 1, target_names=np.array(["ann", "bo", "céline"]))
    monkeypatch.setattr(datasets, "fetch_lfw_people", lambda min_faces_per_person: people)
    monkeypatch.setattr(datasets, "fetch_olivetti_faces", raise_offline)
    monkeypatch.setenv("SCIKIT_LEARN_DATA", "cache")
    assert load_data(builtin="lfw").y.tolist() == NAMES.tolist()
    with pytest.raises(InputError, match=r"could not fetch 'olivetti'.*no route"):
        load_data(builtin="olivetti")


def test_loading_does_not_import_unneeded_libraries():
    savemat("d.mat", {"x": X, "y": Y})
    code = """
import sys
import lcrc_dist.data.dataset
assert not {"pydantic", "scipy"} & set(sys.modules)
from lcrc_dist.data import *
table = DataTable(path="d.mat")
make_repeats(load_dataset(table, "."), table, SplitsTable(), 0)
assert not {"sklearn", "pandas", "pyarrow", "PIL", "h5py"} & set(sys.modules)
"""
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0


def test_both_matlab_formats_give_the_same_data():
    stack = IMAGES.transpose(1, 2, 0)
    savemat("v5.mat", {"set": {"x": stack, "y": Y}})
    with h5py.File("v73.mat", "w", userblock_size=512) as file:
        for name, array in (("set/x", stack), ("set/y", Y[:, None])):
            file.create_dataset(name, data=array.T * 1.0).attrs["MATLAB_class"] = np.bytes_("double")
    with Path("v73.mat").open("r+b") as file:
        file.write(b"MATLAB 7.3 MAT-file".ljust(124) + b"\0\2IM")
    old, new = load_data("v5.mat"), load_data("v73.mat")
    for field in ("X", "y", "sources", "image_order", "image_shape"):
        np.testing.assert_array_equal(getattr(old, field), getattr(new, field), strict=True)


def test_orl_is_the_same_in_both_matlab_formats():
    old, new = (
        load_data(require_data_file("faces/ORL_32x32.mat")),
        load_data(require_data_file("formats/ORL_32x32_v73.mat")),
    )
    # The published v7.3 file holds each image scaled to unit length.
    np.testing.assert_allclose(new.X, old.X / np.linalg.norm(old.X, axis=1, keepdims=True), rtol=1e-13)
    np.testing.assert_array_equal(new.y, old.y, strict=True)


def test_ar_is_read_without_keys():
    path = require_data_file("faces/AR_DAT.mat")
    data, variables = load_data(path), loadmat(path)
    assert (data.X[data.given_tests["test"]] == variables["NewTest_DAT"].T).all()
    assert (data.y[:700] == variables["trainlabels"]).all()
