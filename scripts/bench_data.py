"""Loading a data set with all its checks, compared with the bare library calls that produce the same X."""

import bz2
import gzip
import lzma
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv
import scipy.io
from benchmarks.harness import BenchmarkResult, compare_with_peer, main, register_case
from PIL import Image
from scipy import sparse
from scipy.io.arff import loadarff
from sklearn.datasets import dump_svmlight_file, load_svmlight_file
from sklearn.model_selection import StratifiedShuffleSplit

from lcrc_dist.data import DataTable, SplitsTable, load_dataset, make_repeats

RNG = np.random.default_rng(0)


def compare_loading(
    feature: str, path: Path, size: str, peer: str, read_bare: Callable[[Path], object], **keys: Any
) -> BenchmarkResult:
    workloads = partial(load_dataset, DataTable(path=str(path), **keys), Path()), partial(read_bare, path)
    for workload in workloads:  # warm the page cache and the allocator
        workload()
    return compare_with_peer(feature, size, peer, *workloads)


def make_frame(row_count: int, column_count: int) -> pd.DataFrame:
    labels = np.strings.add("class", RNG.integers(50, size=row_count).astype(str))
    return pd.DataFrame(RNG.random((row_count, column_count)).round(6)).add_prefix("f").assign(label=labels)


def split_frame(frame: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    y = frame.pop("label").to_numpy()
    return np.ascontiguousarray(frame.to_numpy(dtype=float)), y


def read_csv(path: Path, engine: str = "c") -> object:
    return split_frame(pd.read_csv(path, engine=engine))


def read_parquet(path: Path) -> object:
    return split_frame(pd.read_parquet(path))


def read_hdf5(path: Path) -> object:
    with h5py.File(path) as file:
        return file["x"][()], file["y"][()]


def read_idx(path: Path) -> object:
    return (
        np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16).reshape(-1, 784).astype(float)
    )


def read_images(directory: Path) -> tuple[np.ndarray, list[str]]:
    paths = sorted(directory.glob("*/*"))
    X = np.array([np.asarray(Image.open(path).convert("L")).ravel() for path in paths], dtype=float)
    return X, [path.parent.name for path in paths]


@register_case
def csv() -> Iterator[BenchmarkResult]:
    for row_count, column_count in [(11_000, 100), (110_000, 100), (10_700, 1024)]:
        with tempfile.TemporaryDirectory() as directory:
            path = Path(directory, "table.csv")
            pyarrow.csv.write_csv(pa.table(make_frame(row_count, column_count)), path)
            size = f"{path.stat().st_size / 1e6:.0f} MB, {row_count:,} × {column_count}"
            for engine in ("c", "pyarrow"):
                peer = f"pandas.read_csv, {engine} engine"
                yield compare_loading("Load a CSV", path, size, peer, partial(read_csv, engine=engine))


@register_case
def text() -> Iterator[BenchmarkResult]:
    frame, size = make_frame(11_000, 50), "11,000 × 50"
    with tempfile.TemporaryDirectory() as directory:
        content = frame.to_csv(index=False).encode()
        for suffix, compressed in [
            ("gz", gzip.compress(content, 6)),
            ("bz2", bz2.compress(content)),
            ("xz", lzma.compress(content, preset=1)),
        ]:
            (path := Path(directory, f"table.csv.{suffix}")).write_bytes(compressed)
            yield compare_loading(f"Load a .csv.{suffix}", path, size, "pandas.read_csv", read_csv)

        mixed = make_frame(100_000, 10).assign(site=RNG.choice(["north", "south", "Île"], 100_000))
        mixed["day"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(RNG.integers(999, size=len(mixed)), "D")
        mixed.loc[::50, "f0"] = np.nan
        mixed.to_csv(path := Path(directory, "mixed.csv"), index=False)
        read_mixed = partial(pd.read_csv, parse_dates=["day"], dtype={"site": "category"})
        yield compare_loading("Load a mixed CSV", path, "100,000 × 12", "pandas.read_csv", read_mixed)

        header = "".join(f"@attribute {name} numeric\n" for name in frame.columns[:-1])
        header += f"@attribute label {{{','.join(frame['label'].unique())}}}\n"
        path = Path(directory, "table.arff")
        path.write_text(f"@relation table\n{header}@data\n{frame.to_csv(index=False, header=False)}")
        yield compare_loading("Load ARFF", path, size, "scipy.io.arff.loadarff", loadarff)


@register_case
def tables() -> Iterator[BenchmarkResult]:
    with tempfile.TemporaryDirectory() as directory:
        make_frame(5000, 20).to_excel(path := Path(directory, "table.xlsx"), index=False)
        read_excel = partial(pd.read_excel, engine="calamine")
        yield compare_loading("Load xlsx", path, "5,000 × 20", "pandas.read_excel, calamine", read_excel)
        frame, size = make_frame(110_000, 100), "110,000 × 100"
        frame.to_parquet(path := Path(directory, "table.parquet"))
        yield compare_loading("Load Parquet", path, size, "pandas.read_parquet", read_parquet)
        frame.to_parquet(path := Path(directory, "partitions"), partition_cols=["label"])
        yield compare_loading("Load partitioned Parquet", path, size, "pandas.read_parquet", read_parquet)


@register_case
def arrays() -> Iterator[BenchmarkResult]:
    variables, size = {"x": RNG.random((20_000, 1000)), "y": RNG.integers(10, size=20_000)}, "20,000 × 1,000"
    with tempfile.TemporaryDirectory() as directory:
        np.savez(path := Path(directory, "data.npz"), **variables)
        yield compare_loading("Load .npz", path, size, "numpy.load", lambda path: dict(np.load(path)))
        scipy.io.savemat(path := Path(directory, "data.mat"), variables)
        yield compare_loading(
            "Load .mat",
            path,
            size,
            "scipy.io.loadmat",
            lambda path: np.ascontiguousarray(scipy.io.loadmat(path)["x"]),
        )
        with h5py.File(path := Path(directory, "data.h5"), "w") as file:
            file.update(variables)
        yield compare_loading("Load HDF5", path, size, "h5py", read_hdf5)
        pixels = RNG.integers(256, size=20_000 * 784, dtype=np.uint8) * (RNG.random(20_000 * 784) < 0.2)
        header = np.array([0x803, 20_000, 28, 28], ">u4").tobytes()
        (path := Path(directory, "images-ubyte.gz")).write_bytes(gzip.compress(header + pixels.tobytes(), 1))
        yield compare_loading(
            "Load IDX", path, "20,000 × 28 × 28", "gzip and NumPy", read_idx, y=variables["y"]
        )


@register_case
def libsvm() -> Iterator[BenchmarkResult]:
    for row_count in (2000, 20_000):
        with tempfile.TemporaryDirectory() as directory:
            X = sparse.random_array((row_count, 50_000), density=1e-3, rng=RNG, format="csr")
            path = Path(directory, "data.svm")
            dump_svmlight_file(X, RNG.integers(2, size=row_count), str(path), zero_based=False)
            size = f"{row_count:,} × 50,000, 0.1% nonzero"
            yield compare_loading("Load libsvm", path, size, "load_svmlight_file", load_svmlight_file)


@register_case
def images() -> Iterator[BenchmarkResult]:
    for count, side, suffix in [
        (1000, 64, "png"),
        (10_000, 64, "png"),
        (10_000, 64, "pgm"),
        (1000, 250, "jpg"),
    ]:
        with tempfile.TemporaryDirectory() as directory:
            for index in range(count):
                path = Path(directory, f"person{index % 100}", f"{index}.{suffix}")
                path.parent.mkdir(exist_ok=True)
                coarse = RNG.integers(256, size=(8, 8, 3) if suffix == "jpg" else (8, 8), dtype=np.uint8)
                Image.fromarray(coarse).resize((side, side)).save(path)
            size = f"{count:,} {suffix.upper()}, {side}×{side}"
            yield compare_loading("Load images", Path(directory), size, "Pillow", read_images)


def split_stratified(y: np.ndarray) -> object:
    return list(StratifiedShuffleSplit(4, test_size=0.5, random_state=0).split(y, y))


@register_case
def splits() -> Iterator[BenchmarkResult]:
    for count in (10_000, 100_000):
        y = RNG.integers(100, size=count)
        table = DataTable(x=RNG.random((count, 1)), y=y)
        workload = partial(make_repeats, load_dataset(table, Path()), table, SplitsTable(), 0)
        size = f"{count:,} samples, 100 classes"
        yield compare_with_peer(
            "Four stratified halves", size, "StratifiedShuffleSplit", workload, partial(split_stratified, y)
        )


if __name__ == "__main__":
    main()
