"""Collaborative representation classifiers, their projections, and low-rank + sparse models."""

import lazy_loader

__version__ = "0.2.0"

# The names in __init__.pyi are imported on first use, so that read-only commands do not load scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
