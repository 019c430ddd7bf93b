"""Re-exports the solvers' warning, since a lazy stub can only name modules of its own package."""

from lcrc_dist.optimization.convergence import NotConvergedWarning

__all__ = ["NotConvergedWarning"]
