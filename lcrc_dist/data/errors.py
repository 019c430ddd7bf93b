"""Input errors that callers handle by type."""

from lcrc_dist.errors import InputError


class MissingLabelsError(InputError):
    """The data has no identifiable labels. A low-rank model, which needs none, may still apply."""
