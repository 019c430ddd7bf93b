"""The figures and tables of each low-rank task, from the arrays that its `get_arrays` returned."""

from collections.abc import Mapping

import numpy as np

from lcrc_dist.tasks.lowrank import figures
from lcrc_dist.tasks.panels import Arrays, Panel
from lcrc_dist.tasks.presentation import Presenter


class GraphPresenter(Presenter):
    def build_panels(self) -> list[Panel]:
        arrays = self.arrays
        order = np.argsort(arrays["groups"], kind="stable") if "groups" in arrays else slice(None)
        return [
            figures.build_graph(arrays, np.abs(self._compute_partial_correlations())),
            *figures.build_spectrum("Latent part L", "eigenvalue", arrays["eigenvalues"]),
            figures.build_sparsity_pattern(arrays["sparse"][order][:, order]),
        ]

    def pop_tables(self, remaining: dict[str, np.ndarray]) -> dict[str, Arrays]:
        sources, targets = self.arrays["names"][remaining.pop("edges")].T
        correlations = self._compute_partial_correlations()
        return {"edges": {"source": sources, "target": targets, "partial_correlation": correlations}}

    def get_axis_labels(self) -> Mapping[str, tuple[str | None, str | None]]:
        return dict.fromkeys(["precision", "sparse", "low_rank", "location", "groups"], ("names", "names"))

    def _compute_partial_correlations(self) -> np.ndarray:
        """Return -S_ij / sqrt(S_ii S_jj) for each edge (i, j)."""
        sparse, edges = self.arrays["sparse"], self.arrays["edges"]
        return -sparse[tuple(edges.T)] / np.sqrt(sparse.diagonal())[edges].prod(axis=1)


class RegressionPresenter(Presenter):
    def build_panels(self) -> list[Panel]:
        coef, names = self.arrays["coef"], self.arrays.get("names")
        return [
            figures.build_stems(
                "coefficients", "Coefficients b", "unknown", np.arange(len(coef)), coef, names
            ),
            figures.build_stems(
                "errors", "Errors e", "equation", self.arrays["equations"], self.arrays["errors"]
            ),
        ]

    def get_axis_labels(self) -> Mapping[str, tuple[str | None, str | None]]:
        return {"coef": ("names", None), "errors": ("equations", None)}


class DecompositionPresenter(Presenter):
    def build_panels(self) -> list[Panel]:
        arrays = self.arrays
        panels = figures.build_spectrum("Low-rank part", "singular value", arrays["singular_values"])
        if "sparse" in arrays:
            panels.append(figures.build_sparsity_pattern(arrays["sparse"]))
        return [*panels, figures.build_middle_frame(arrays)] if "image_shape" in arrays else panels

    def pop_tables(self, remaining: dict[str, np.ndarray]) -> dict[str, Arrays]:
        if not {"sparse_indices", "row_ids"} <= remaining.keys():
            return {}
        rows, columns = remaining.pop("sparse_indices").T
        ids = {"row_id": self.arrays["row_ids"][rows], "column_id": self.arrays["column_ids"][columns]}
        return {"sparse_entries": ids | {"value": remaining.pop("sparse_values")}}

    def get_axis_labels(self) -> Mapping[str, tuple[str | None, str | None]]:
        column_ids = "column_ids" if "column_ids" in self.arrays else "names"
        return {
            **dict.fromkeys(["low_rank", "sparse"], ("row_ids", column_ids)),
            **dict.fromkeys(["left_vectors", "row_offsets"], ("row_ids", None)),
            **dict.fromkeys(["right_vectors", "column_offsets"], (column_ids, None)),
        }


class RecoveryPresenter(Presenter):
    def build_panels(self) -> list[Panel]:
        spectrum = figures.build_spectrum("Low-rank part", "singular value", self.arrays["singular_values"])
        return [*spectrum, figures.build_middle_frame(self.arrays)]
