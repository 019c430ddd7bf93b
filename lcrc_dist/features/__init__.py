"""Transformers that compute the features which the classifiers use. Samples are rows."""

from lcrc_dist.features.hog import HOG
from lcrc_dist.features.pixels import Pixels
from lcrc_dist.features.projections import INNLP, Eigenfaces, RegularizedLDA

__all__ = ["HOG", "INNLP", "Eigenfaces", "Pixels", "RegularizedLDA"]
