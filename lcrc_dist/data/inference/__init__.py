"""Infer which variable or column holds the samples, the labels or the sample names."""
