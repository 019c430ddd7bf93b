"""Figures: `panels` describes them as plain data, and `drawing` renders them with matplotlib."""

from tracking.figures.study import render_study_figures

__all__ = ["render_study_figures"]
