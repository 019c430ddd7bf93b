"""Figures: each is built as a `Panel` of plain data, which `drawing` renders with matplotlib."""

from tracking.figures.study import render_study_figures

__all__ = ["render_study_figures"]
