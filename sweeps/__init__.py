"""The driver: sweep files, the search, and the `lcrc` command."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `lcrc --help` does not load scikit-learn.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
