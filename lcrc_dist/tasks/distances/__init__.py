"""Pairwise distances that the trials of a split share, through scikit-learn's "precomputed" options."""
