"""Anderson acceleration of a fixed-point iteration."""

import math
from typing import NamedTuple

import numpy as np

_MAX_RESIDUAL_GROWTH = 1.5


class _Step(NamedTuple):
    next_state: np.ndarray
    residual: np.ndarray


class AndersonAccelerator:
    """Extrapolates along the linear combination of recent steps that minimizes the residual norm."""

    def __init__(self, state_size: int, history_length: int = 10) -> None:
        self._residual_differences, self._state_differences = np.zeros((2, history_length, state_size))
        self._gram = np.zeros((history_length, history_length))
        self._previous: _Step | None = None
        self._previous_norm, self._step_count = math.inf, 0

    def extrapolate(self, state: np.ndarray, residual: np.ndarray) -> np.ndarray:
        """Return the next state, given that the unaccelerated iteration yields `state + residual`."""
        step, norm = _Step(state + residual, residual), float(np.linalg.norm(residual))
        previous = self._previous
        if previous is not None and self._step_count and norm > _MAX_RESIDUAL_GROWTH * self._previous_norm:
            # The last extrapolation increased the residual: restart from the unaccelerated step before it.
            self._previous, self._step_count = None, 0
            return previous.next_state
        self._previous, self._previous_norm = step, norm
        if previous is None:
            return step.next_state
        index, length = self._step_count % len(self._gram), min(self._step_count + 1, len(self._gram))
        self._step_count += 1
        self._state_differences[index] = (step.next_state - previous.next_state).ravel()
        self._residual_differences[index] = (residual - previous.residual).ravel()
        differences = self._residual_differences[:length]
        self._gram[index, :length] = self._gram[:length, index] = differences @ differences[index]
        gram = self._gram[:length, :length]
        ridge = (1e-9 * np.trace(gram) + 1e-6 * norm**2 + 1e-300) * np.eye(length)
        weights = np.linalg.solve(gram + ridge, differences @ residual.ravel())
        return step.next_state - (weights @ self._state_differences[:length]).reshape(state.shape)
