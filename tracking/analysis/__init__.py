"""Statistics of a sweep as dataclasses. Nothing here formats text."""
