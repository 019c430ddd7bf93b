"""The registry of file formats: how each is detected, and which function reads it."""

import os
import re
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import Literal

import numpy as np

from lcrc_dist.data.formats.arff import ARFF_SIGNATURE
from lcrc_dist.data.formats.compression import COMPRESSION_SUFFIXES, read_prefix
from lcrc_dist.data.formats.idx import IDX_SIGNATURE
from lcrc_dist.data.formats.images import (
    IMAGE_SUFFIXES,
    is_image_file,
    read_image_directory,
    read_image_pages,
)
from lcrc_dist.data.formats.libsvm import is_libsvm
from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import MAX_FILE_BYTES, check_size, translate_parse_errors
from lcrc_dist.data.table import Table
from lcrc_dist.data.variables import Variables, convert_to_dense
from lcrc_dist.errors import InputError, suggest_name


@dataclass(frozen=True)
class Format:
    description: str  # completes "FILE is corrupt, truncated or not ..."
    reader: str  # "module:function" in this package, imported on first use
    content: Literal["table", "variables", "images"]
    suffixes: tuple[str, ...] = ()
    signature: re.Pattern[bytes] | None = None  # identifies a file with any other suffix
    is_compressible: bool = False


MATLAB = Format(
    "a MATLAB file", "matlab:read_matlab", "variables", (".mat",), re.compile(rb"MATLAB \d\.\d MAT")
)
NUMPY = Format(
    "a NumPy file", "numpy_files:read_numpy", "variables", (".npz", ".npy"), re.compile(rb"\x93NUMPY")
)
HDF5 = Format(
    "an HDF5 file", "hdf5:read_hdf5", "variables", (".h5", ".hdf5", ".hdf"), re.compile(rb"\x89HDF")
)
IDX = Format("an IDX file", "idx:read_idx", "variables", (), IDX_SIGNATURE, is_compressible=True)
PARQUET = Format(
    "a Parquet file", "arrow:read_parquet", "table", (".parquet", ".pq"), re.compile(rb"PAR1\x15")
)
SPREADSHEET = Format(
    "a workbook", "spreadsheet:read_spreadsheet", "table", (".xlsx", ".xlsm", ".xls", ".ods")
)
ARFF = Format("an ARFF file", "arff:read_arff", "table", (".arff",), ARFF_SIGNATURE, is_compressible=True)
LIBSVM = Format("libsvm text", "libsvm:read_libsvm", "variables", is_compressible=True)
DELIMITED = Format("a table", "delimited:read_delimited", "table", is_compressible=True)
IMAGE = Format("an image", "registry:read_image_variables", "images", IMAGE_SUFFIXES)
IMAGE_DIRECTORY = Format("a directory of images", "registry:read_image_variables", "images")
FORMATS = (MATLAB, NUMPY, HDF5, IDX, PARQUET, SPREADSHEET, ARFF, LIBSVM, DELIMITED, IMAGE, IMAGE_DIRECTORY)

_PREFIX_SIZE = 1 << 14
_UNSUPPORTED_SUFFIX_HINTS = {
    **dict.fromkeys([".pkl", ".pickle", ".joblib", ".pt"], "a pickle can run code; save it with numpy.savez"),
    **dict.fromkeys([".zip", ".tar", ".tgz", ".7z"], "extract it first"),
    **dict.fromkeys([".json", ".jsonl", ".toml"], "save the data as CSV, Parquet or .npz"),
}


def detect_format(path: Path) -> Format:
    """Identify a file by its suffix, or else by its first bytes."""
    with translate_parse_errors(path, "a file"):
        if path.is_dir():
            return PARQUET if _is_parquet_directory(path) else IMAGE_DIRECTORY
        if not path.is_file():
            siblings = [entry.name for entry in path.parent.iterdir()] if path.parent.is_dir() else []
            hint = suggest_name(path.name, siblings, list_known=False)
            raise InputError(f"{path}: no such file or directory{hint and '. '}{hint}")
        size = path.stat().st_size
    is_compressed = path.suffix.lower() in COMPRESSION_SUFFIXES
    suffix = (Path(path.stem) if is_compressed else path).suffix.lower()
    if hint := _UNSUPPORTED_SUFFIX_HINTS.get(suffix, ""):
        raise InputError(f"{path}: {suffix} files are not supported: {hint}")
    if not size:
        raise InputError(f"{path} is empty")
    check_size(path.name, size, MAX_FILE_BYTES, "bytes")
    file_format = next((entry for entry in FORMATS if suffix in entry.suffixes), None) or _detect_content(
        path
    )
    if is_compressed and not file_format.is_compressible:
        raise InputError(f"{path} is {file_format.description} in compressed form: decompress it first")
    return file_format


def read_contents(path: Path, options: ReadOptions, file_format: Format | None = None) -> Variables | Table:
    """Return a file's table, or its variables."""
    file_format = file_format or detect_format(path)
    read_file = resolve_name(f"{__package__}.{file_format.reader}")
    with translate_parse_errors(path, file_format.description):
        return read_file(path, options)


def read_arrays(path: Path | str) -> dict[str, np.ndarray]:
    """Read everything in a data file as dense arrays.

    Parameters
    ----------
    path : str or Path
        A file in any supported format.

    Returns
    -------
    dict of str to ndarray
        The file's variables, with field ``b`` of a struct ``a`` as ``"a.b"``, or a table's columns.
    """
    contents = read_contents(Path(path).expanduser(), ReadOptions())
    if isinstance(contents, Table):
        return {name: contents.get_values(index) for index, name in enumerate(contents.names)}
    contents.update(
        {name: convert_to_dense(array, f"{name!r} in {path}") for name, array in contents.items()}
    )
    return contents


def read_image_variables(path: Path, options: ReadOptions) -> Variables:
    if path.is_dir():
        return Variables({"images": read_image_directory(path)[0]})
    return Variables({path.stem: read_image_pages(path)})


def _detect_content(path: Path) -> Format:
    prefix = read_prefix(path, _PREFIX_SIZE)
    for entry in FORMATS:
        if entry.signature and entry.signature.match(prefix):
            return entry
    if is_image_file(path):
        return IMAGE
    return LIBSVM if is_libsvm(prefix, is_complete=len(prefix) < _PREFIX_SIZE) else DELIMITED


def _is_parquet_directory(path: Path) -> bool:
    """Return whether a directory contains only Parquet files, or only key=value directories of them."""
    with os.scandir(path) as listing:
        entries = [entry for entry in listing if not entry.name.startswith((".", "_"))]
    if entries and all("=" in entry.name and entry.is_dir() for entry in entries):
        return _is_parquet_directory(Path(entries[0]))
    return bool(entries) and all(entry.name.lower().endswith(PARQUET.suffixes) for entry in entries)
