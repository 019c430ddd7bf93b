"""Solver building blocks: convergence checks, proximal operators, lasso and basis pursuit."""
