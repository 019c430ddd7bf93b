"""Table 1 of Candès, Li, Ma and Wright, "Robust Principal Component Analysis?": exact recovery at rank 0.05n.

`python scripts/robust_pca_table.py [N ...]` exits with 1 if a rank, support or error differs from the table.
"""

import sys
import time

import numpy as np

from lcrc_dist.lowrank import robust_pca
from lcrc_dist.lowrank.simulate import corrupted_matrix


def print_table(sizes: list[int]) -> bool:
    print(
        "| n | Corrupt | Rank | Recovered rank | Support | Relative error | Iterations | Seconds |\n"
        + "|---" * 8
        + "|"
    )
    matches_paper = True
    for n in sizes:
        for corrupt in 0.05, 0.1:
            M, L = corrupted_matrix(n, n, n // 20, corrupt)
            start = time.perf_counter()
            result = robust_pca(M)
            seconds = time.perf_counter() - start
            mismatch_count = np.count_nonzero((result.sparse != 0) != (M != L))
            error = np.linalg.norm(result.low_rank - L) / np.linalg.norm(L)
            support = f"{mismatch_count} mismatches" if mismatch_count else "exact"
            print(
                f"| {n} | {corrupt:.0%} | {n // 20} | {result.rank} | {support} | {error:.1e} "
                f"| {result.iterations} | {seconds:.2f} |",
                flush=True,
            )
            matches_paper &= result.rank == n // 20 and not mismatch_count and bool(error < 1e-5)
    return matches_paper


if __name__ == "__main__":
    sys.exit(not print_table([int(size) for size in sys.argv[1:]] or [500, 1000, 2000]))
