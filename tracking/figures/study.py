"""All figures of one study. They show its first repeat that has a score."""

from base64 import b64encode
from collections.abc import Mapping
from contextlib import suppress

from lcrc_dist.tasks.panels import Panel
from lcrc_dist.tasks.presentation import create_presenter
from tracking.figures.refit import build_convergence_panels, build_prediction_panels, build_weight_panels
from tracking.figures.search import build_importance_panels, build_pareto_panels, build_search_panels
from tracking.storage.reader import MissingFileError, SweepStorage
from tracking.storage.schema import Study

_SHEET_COLUMN_COUNT = 3
_SHEET_CELL_SIZE = 480, 400  # pixels


def build_study_panels(
    storage: SweepStorage, study: Study, importances: Mapping[str, float] | None = None
) -> list[Panel]:
    """Return the study's panels. If the refit's arrays are lost, only those of the search are returned."""
    manifest = storage.manifest
    state = next((state for state in storage.get_repeats(study) if state.best_trial), None)
    if state is None:
        return []
    panels = [
        *build_search_panels(state, manifest.metric),
        *build_pareto_panels(state, manifest.objectives),
        *build_importance_panels(importances or {}),
    ]
    if state.refit:
        with suppress(MissingFileError):
            arrays = storage.read_arrays(state.refit)
            panels += build_convergence_panels(arrays) + build_weight_panels(arrays)
            panels += build_prediction_panels(state.refit, arrays)
            panels += create_presenter(manifest.task, arrays).build_panels()
    return panels


def render_study_figures(storage: SweepStorage, study: Study) -> dict[str, bytes]:
    """Return "figures/NAME.svg" for each panel, and "figures.svg" with all of them, by file name."""
    from tracking.figures.drawing import render_panel

    files = {
        f"figures/{panel.name}.svg": render_panel(panel, "svg")
        for panel in build_study_panels(storage, study)
    }
    return files | {"figures.svg": _tile_figures(list(files.values()))} if files else {}


def to_data_uri(svg: bytes) -> str:
    return f"data:image/svg+xml;base64,{b64encode(svg).decode()}"


def _tile_figures(figures: list[bytes]) -> bytes:
    """Embed rendered figures in one SVG file, which costs nothing compared with drawing them again."""
    (width, height), column_count = _SHEET_CELL_SIZE, min(len(figures), _SHEET_COLUMN_COUNT)
    cells = "".join(
        f'<image x="{index % column_count * width}" y="{index // column_count * height}" width="{width}" '
        f'height="{height}" preserveAspectRatio="xMidYMin" href="{to_data_uri(figure)}"/>'
        for index, figure in enumerate(figures)
    )
    size = f'width="{column_count * width}" height="{-(-len(figures) // column_count) * height}"'
    return f'<svg xmlns="http://www.w3.org/2000/svg" {size} style="background:white">{cells}</svg>'.encode()
