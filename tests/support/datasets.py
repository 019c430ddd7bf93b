"""Shortcuts for tests that load files from the current directory."""

from pathlib import Path

from lcrc_dist.data import DataTable, build_layout, load_dataset, read_queries


def load_data(path=None, **keys):
    return load_dataset(DataTable.parse({"path": path, **keys}, "data"), Path())


def read_query_matrix(path, dataset, x=None):
    return read_queries(path, build_layout(dataset), x).X
