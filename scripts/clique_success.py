"""How often the relaxation, its rounding and greedy peeling find a planted clique, against k/√n."""

import argparse

import numpy as np
from matplotlib.figure import Figure

from lcrc_dist.lowrank import planted_clique
from lcrc_dist.lowrank.simulate import graph_with_clique

METHODS = ("relaxation, unrounded", "relaxation, rounded", "greedy peeling")


def find_clique_by_peeling(adjacency: np.ndarray) -> np.ndarray:
    """Remove the vertex of minimum degree until a clique remains, then add common neighbors greedily."""
    remaining = np.arange(len(adjacency))
    while (degrees := adjacency[np.ix_(remaining, remaining)].sum(axis=1)).min() < len(remaining) - 1:
        remaining = np.delete(remaining, degrees.argmin())
    while (is_common_neighbor := adjacency[remaining].all(axis=0)).any():
        remaining = np.append(remaining, is_common_neighbor.argmax())
    return remaining


def evaluate_methods(n: int, k: int, seed: int) -> list[bool]:
    """Return whether each of METHODS finds a clique of k vertices planted among n."""
    adjacency, clique = graph_with_clique(n, k, seed)
    result, is_in_clique = planted_clique(adjacency), np.isin(np.arange(n), clique)
    is_exact = np.abs(result.X * k**2 / n - np.outer(is_in_clique, is_in_clique)).max() < 1e-3
    return [bool(is_exact), len(result.vertices) >= k, len(find_clique_by_peeling(adjacency)) >= k]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--vertices", type=int, default=200)
    parser.add_argument("--sizes", type=int, nargs="+", default=[14, 16, 18, 20, 22, 24])
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--out", default="clique_success.svg")
    options = parser.parse_args()

    n, rates = options.vertices, []
    print(f"| k | k/√n | {' | '.join(METHODS)} |\n" + "|---" * 5 + "|")
    for k in options.sizes:
        rates.append(np.mean([evaluate_methods(n, k, seed) for seed in range(options.seeds)], axis=0))
        print(f"| {k} | {k / n**0.5:.2f} | {' | '.join(f'{rate:.0%}' for rate in rates[-1])} |", flush=True)
    figure = Figure(figsize=(5.5, 3.5), layout="constrained")
    axes = figure.subplots()
    axes.plot(np.array(options.sizes) / n**0.5, rates, "o-", label=METHODS)
    axes.set(xlabel="k/√n", ylabel="success rate", title=f"n = {n}, {options.seeds} graphs per point")
    axes.legend()
    figure.savefig(options.out)


if __name__ == "__main__":
    main()
