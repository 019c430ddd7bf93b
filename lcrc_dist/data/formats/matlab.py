"""MATLAB files, versions 4 to 7.3."""

import math
from pathlib import Path

from lcrc_dist.data.formats.options import ReadOptions
from lcrc_dist.data.limits import check_allocation
from lcrc_dist.data.variables import Variables
from lcrc_dist.utils.thread_warnings import ignore_warnings

# SciPy lists a logical sparse matrix as "logical", and the shape of a sparse matrix is not its size.
_SPARSE_CLASSES = ("sparse", "logical")
_OBJECT_CLASSES = ("string", "table", "timetable", "categorical", "datetime", "duration", "function_handle")
_OBJECT = "a MATLAB object, such as a string, table or categorical array"


def read_matlab(path: Path, options: ReadOptions) -> Variables:
    from pymatreader import read_mat, whosmat

    with ignore_warnings():
        try:
            headers = whosmat(path)
        except TypeError:  # SciPy cannot list a file that contains an object, but it can load it
            headers = []
        dense_sizes = (
            math.prod(shape) for _, shape, class_name in headers if class_name not in _SPARSE_CLASSES
        )
        check_allocation(path.name, sum(dense_sizes))
        contents = read_mat(path)
    object_names = {name for name, _, class_name in headers if class_name in _OBJECT_CLASSES}
    variables = Variables()
    for name, value in sorted(contents.items()):
        if value is None or name in object_names or (isinstance(value, dict) and "_TypeSystem" in value):
            variables.unusable[name] = _OBJECT
        elif not name.startswith(("__", "#")):
            variables.add(name, value)
    return variables
