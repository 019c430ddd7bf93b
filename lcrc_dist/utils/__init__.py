"""Caching, validation and linear algebra helpers that every other layer may import."""
