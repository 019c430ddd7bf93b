"""Gaussian graphical models, with and without latent variables: equations (1) and (2)."""
