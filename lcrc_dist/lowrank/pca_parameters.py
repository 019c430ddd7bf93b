"""The parameters that `robust_pca` and `complete_matrix` share."""

from lcrc_dist.utils.validation import check_flag, validate_positive

DEFAULT_OFFSET_PENALTY = 5.0


def validate_tol(tol: float | None, entry_count: int) -> float:
    """Return `tol`, or its default for a matrix with `entry_count` entries."""
    if tol is None:
        return 1e-5 if entry_count <= 100_000 else 3e-4
    return validate_positive("tol", tol)


def validate_offset_penalty(offsets: bool, offset_penalty: float) -> float | None:
    """Return `offset_penalty`, or None for a model without offsets."""
    check_flag("offsets", offsets)
    penalty = validate_positive("offset_penalty", offset_penalty)
    return penalty if offsets else None
