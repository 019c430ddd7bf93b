"""The figures of the low-rank + sparse tasks: graph, spectrum and sparsity pattern."""

import numpy as np

from lcrc_dist.tasks.panels import GRAY, Arrays, Axis, Chart, Images, Panel, Series

_MAX_VERTICES = 498  # networkx uses a slower algorithm for 500 vertices or more
_MAX_EDGES_PER_VERTEX = 2
_MAX_GROUPS = 12
_MAX_ANNOTATED_VERTICES = 30
_MAX_ANNOTATED_STEMS = 8
_MAX_STEMS = 2000
_MAX_PATTERN_PIXELS = 256  # per side


def build_spectrum(title: str, label: str, values: np.ndarray) -> list[Panel]:
    if not len(values):
        return []
    indices = np.arange(1, len(values) + 1)
    series = [Series(indices, values, "segments", color=GRAY), Series(indices, values, "dots")]
    x_axis = Axis("index", is_integer=True)
    return [Chart("spectrum", f"{title}: rank {len(values)}", series, x_axis, Axis(label, log=True))]


def build_sparsity_pattern(matrix: np.ndarray) -> Images:
    """Nonzeros are black. In a large matrix, a pixel shows the fraction of nonzeros in its block."""
    fractions = is_nonzero = matrix != 0
    for axis, length in enumerate(matrix.shape):
        starts = np.linspace(0, length, min(length, _MAX_PATTERN_PIXELS), endpoint=False).astype(int)
        block_sizes = np.expand_dims(np.diff(starts, append=length), 1 - axis)
        fractions = np.add.reduceat(fractions, starts, axis, dtype=float) / block_sizes
    caption = f"{is_nonzero.sum():,} nonzeros in {' × '.join(map(str, matrix.shape))} entries"
    return Images("sparsity", "Nonzeros of S", [1 - fractions], [[caption]], (1 - (fractions.max() or 1), 1))


def build_stems(
    name: str,
    title: str,
    x_label: str,
    indices: np.ndarray,
    values: np.ndarray,
    names: np.ndarray | None = None,
) -> Chart:
    if values.ndim > 1:
        title, values = f"{title}, first right-hand side", values[:, 0]
    largest = np.argsort(-np.abs(values))[: min(np.count_nonzero(values), _MAX_STEMS)]
    x, y = indices[largest], values[largest]
    annotations = () if names is None else names[largest[:_MAX_ANNOTATED_STEMS]].tolist()
    series = [
        _build_segments(np.column_stack([x, np.zeros(len(x))]), np.column_stack([x, y])),
        Series(x, y, "dots", annotations=annotations),
    ]
    x_axis = Axis(x_label, extent=(0, float(indices.max())), is_integer=True)
    return Chart(name, f"{title}: {np.count_nonzero(values)} nonzero", series, x_axis, Axis("value"))


def build_middle_frame(arrays: Arrays) -> Images:
    symbols = {"X": "X", "low_rank": "L", "sparse": "S"}
    matrices = {symbol: arrays[key] for key, symbol in symbols.items() if key in arrays}
    frame = next(iter(matrices.values())).shape[1] // 2
    images = [np.abs(matrix[:, frame]).reshape(arrays["image_shape"]) for matrix in matrices.values()]
    captions = [[f"|{symbol}|"] for symbol in matrices]
    if "mask" in arrays:
        images.append(np.fft.fftshift(arrays["mask"][frame]).astype(float))
        captions.append(["k-space samples"])
    return Images("frame", f"Frame {frame}", images, captions)


def build_graph(arrays: Arrays, strengths: np.ndarray) -> Chart:
    """Draw the edges with the largest `strengths`, among the vertices of largest weighted degree."""
    edges, variable_count = arrays["edges"], len(arrays["sparse"])
    vertices = np.argsort(-np.bincount(edges.ravel(), strengths.repeat(2), variable_count))[:_MAX_VERTICES]
    vertex_indices = np.full(variable_count, -1)
    vertex_indices[vertices] = np.arange(len(vertices))
    drawn_edges = vertex_indices[edges[np.argsort(-strengths)]]
    drawn_edges = drawn_edges[(drawn_edges >= 0).all(axis=1)][
        : max(_MAX_EDGES_PER_VERTEX * len(vertices), 100)
    ]
    positions = _compute_layout(len(vertices), drawn_edges)

    series = [_build_segments(positions[drawn_edges[:, 0]], positions[drawn_edges[:, 1]])]
    groups = arrays.get("groups")
    has_legend = groups is not None and len(np.unique(groups[vertices])) <= _MAX_GROUPS
    vertex_groups = groups[vertices] if groups is not None and has_legend else np.full(len(vertices), "")
    for color, group in enumerate(np.unique(vertex_groups).tolist()):
        is_member = vertex_groups == group
        names = (
            arrays["names"][vertices[is_member]].tolist() if len(vertices) <= _MAX_ANNOTATED_VERTICES else ()
        )
        x, y = positions[is_member].T
        series.append(Series(x, y, "dots", str(group), color, annotations=names))
    count = (
        f"{len(edges):,}"
        if len(drawn_edges) == len(edges)
        else f"the strongest {len(drawn_edges):,} of {len(edges):,}"
    )
    return Chart("graph", f"Graph: {count} edges", series)


def _build_segments(starts: np.ndarray, ends: np.ndarray) -> Series:
    x, y = np.stack([starts, ends, np.full(starts.shape, np.nan)], axis=1).reshape(-1, 2).T
    return Series(x, y, "segments", color=GRAY)


def _compute_layout(vertex_count: int, edges: np.ndarray) -> np.ndarray:
    import networkx as nx

    graph = nx.empty_graph(vertex_count)
    graph.add_edges_from(edges.tolist())
    # Weak edges to a hidden vertex keep isolated vertices from drifting far away.
    graph.add_edges_from(((vertex, "center") for vertex in range(vertex_count)), weight=0.05)
    positions = nx.spring_layout(graph, iterations=60, seed=0)
    return np.array([positions[vertex] for vertex in range(vertex_count)])
