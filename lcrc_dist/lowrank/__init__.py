"""Low-rank + sparse models, each solved until a duality gap certifies its objective.

Equation numbers are those of Candès and Soltanolkotabi, "Discussion: Latent Variable Graphical Model
Selection via Convex Optimization".
"""

import lazy_loader

# The names in __init__.pyi are imported on first use: only some models need SciPy or PyWavelets.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
