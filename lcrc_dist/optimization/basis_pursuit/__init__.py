"""Basis pursuit: min ‖x‖₁ subject to Ax = y."""
