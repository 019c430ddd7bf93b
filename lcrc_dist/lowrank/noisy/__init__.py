"""Equation (3) with a term for dense noise, on a dense matrix or on sparse observations."""
