"""The solver step of RASL and TILT: update transforms so that the warped images are low-rank plus sparse.

With D(τ) the images warped by transforms τ, both minimize ‖L‖_* + λ‖S‖₁ subject to D(τ) = L + S. Near τ the
constraint is linearized as D + JΔ = L + S, and ADMM updates L, S and Δ in turn. The papers solve each
linearized problem to convergence. Here it is linearized again every second iteration while the singular value
threshold decreases: the rank starts at 1, which constrains the transforms most, and grows as they converge.
"""

import numpy as np
from scipy.ndimage import gaussian_filter

from lcrc_dist.lowrank.vision.warps import make_center_translation, make_translation, sample_bilinear
from lcrc_dist.optimization.proximal import clip_magnitude, compute_spectral_norm, threshold_singular_values

_LINEARIZATION_COUNT = 6
_ITERATIONS_PER_LINEARIZATION = 2
_THRESHOLD_DECAY = 0.8
# Relative to the largest singular value.
FINAL_THRESHOLD = _THRESHOLD_DECAY ** (_LINEARIZATION_COUNT * _ITERATIONS_PER_LINEARIZATION)
_EPSILON = 1e-12


class SamplingGrid:
    """Points `spacing` pixels apart that cover a (height, width) window, in centered coordinates."""

    def __init__(self, window_shape: tuple[int, ...], spacing: float) -> None:
        rows, columns = (np.arange(max(round(side / spacing), 2)) * spacing for side in window_shape)
        x, y = np.meshgrid(columns - columns.mean(), rows - rows.mean())
        self.spacing, self.shape, self.size = spacing, x.shape, x.size
        self.points = np.array([x.ravel(), y.ravel(), np.ones(x.size)], dtype=np.float32)
        self.points_to_indices = make_center_translation(self.shape) @ np.diag([1 / spacing, 1 / spacing, 1])

    def compute_flows(self, generators: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the derivatives of each point's x and y along each generator, in units of `spacing`."""
        x, y, depth = (generators @ self.points / self.spacing).astype(np.float32).swapaxes(0, 1)
        return x - self.points[0] * depth, y - self.points[1] * depth


class PyramidLevel:
    """The local contrast of (count, height, width) images, at the resolution of `grid`.

    `centered_to_pixels` converts the output coordinates of the transforms to pixel coordinates.
    """

    def __init__(self, images: np.ndarray, grid: SamplingGrid, centered_to_pixels: np.ndarray) -> None:
        factor = max(1, min(int(grid.spacing / 1.5), min(images.shape[1:]) // 2))
        self.grid = grid
        self._images = _normalize_contrast(_downsample_images(images, factor), grid.spacing / factor)
        offset = (factor - 1) / 2
        self._centered_to_pixels = (
            np.diag([1 / factor, 1 / factor, 1]) @ make_translation(-offset, -offset) @ centered_to_pixels
        )

    def sample_rows(self, transforms: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each warped image as a row of unit length, and the mask of its points inside the image."""
        rows, mask = sample_bilinear(self._images, self._centered_to_pixels @ transforms, self.grid.points)
        # The norm ignores masked points, so that moving outside the image does not lower the objective.
        squared_norms = np.vecdot(rows * mask, rows) / (mask.mean(axis=1) + _EPSILON)
        return rows / np.sqrt(squared_norms + _EPSILON)[:, None], mask


def average_channels(stack: np.ndarray) -> np.ndarray:
    """Convert a (count, height, width, 3) stack to grayscale. A grayscale stack is returned unchanged."""
    return stack.mean(axis=3, dtype=np.float32) if stack.ndim == 4 else stack


def _downsample_images(images: np.ndarray, factor: int) -> np.ndarray:
    image_count, height, width = len(images), images.shape[1] // factor, images.shape[2] // factor
    strips = images[:, : height * factor, : width * factor].reshape(image_count, height, factor, -1)
    return strips.mean(axis=2, dtype=float).reshape(image_count, height, width, factor).mean(axis=3)


def _normalize_contrast(images: np.ndarray, spacing: float) -> np.ndarray:
    """Band-pass the log intensity and divide by its local RMS, which suppresses shadows and highlights."""

    def blur_images(values: np.ndarray, sigma: float) -> np.ndarray:
        return gaussian_filter(values, sigma * spacing, mode="nearest", axes=(1, 2), truncate=3)

    def compute_means(values: np.ndarray) -> np.ndarray:
        return values.mean(axis=(1, 2), keepdims=True) + np.finfo(values.dtype).tiny

    intensity = images - images.min(axis=(1, 2), keepdims=True)
    log_intensity = np.log1p(20 * (intensity / compute_means(intensity)), dtype=np.float32)
    band_passed = blur_images(log_intensity, 0.5) - blur_images(log_intensity, 2)
    variance = blur_images(band_passed**2, 3)
    return band_passed / np.sqrt(variance + 0.03 * compute_means(variance) + _EPSILON)


class LowRankPrior:
    """Defines which matrix, formed from the sampled rows, should have low rank. By default it is the rows."""

    matrix_shape: tuple[int, ...] | None = None  # the shape of that matrix, if it differs from theirs

    def compute_spectral_norm(self, rows: np.ndarray) -> float:
        return compute_spectral_norm(rows.reshape(self.matrix_shape or rows.shape))

    def shrink_singular_values(self, rows: np.ndarray, threshold: float) -> np.ndarray:
        """Apply the proximal operator of the nuclear norm."""
        matrix = rows.reshape(self.matrix_shape or rows.shape)
        return threshold_singular_values(matrix, threshold)[0].reshape(rows.shape)

    def constrain_transforms(self, transforms: np.ndarray) -> np.ndarray:
        """Remove the degrees of freedom along which the objective is constant or degenerate."""
        return transforms


def refine_transforms(
    level: PyramidLevel, transforms: np.ndarray, generators: np.ndarray, prior: LowRankPrior, lam: float
) -> np.ndarray:
    """Return `transforms` (count, 3, 3) after one pass of the threshold schedule."""
    flows = level.grid.compute_flows(generators)
    for linearization in range(_LINEARIZATION_COUNT):
        rows, mask = level.sample_rows(transforms)
        if linearization == 0:
            threshold = _THRESHOLD_DECAY * prior.compute_spectral_norm(rows) + _EPSILON
            sparse, dual = np.zeros_like(rows), np.zeros_like(rows)
        jacobians, inverse_grams = _compute_jacobians(rows, mask, level.grid, flows)
        warped = rows
        for _ in range(_ITERATIONS_PER_LINEARIZATION):
            residual = warped + dual - prior.shrink_singular_values(warped + dual - sparse, threshold)
            clipped = clip_magnitude(residual, lam * threshold * mask)
            sparse = residual - clipped
            target = warped - clipped
            steps = np.matvec(inverse_grams, (jacobians @ (target - rows)[:, :, None])[:, :, 0])
            warped = rows + (steps[:, None] @ jacobians)[:, 0]
            dual = _THRESHOLD_DECAY * (warped - target)
            threshold *= _THRESHOLD_DECAY
        # The Cayley transform keeps a rotation exactly orthogonal.
        half_step = np.tensordot(steps, generators, 1) / 2
        transforms = transforms @ np.linalg.solve(np.eye(3) - half_step, np.eye(3) + half_step)
        transforms = prior.constrain_transforms(transforms / transforms[:, 2:, 2:])
    return transforms


def _compute_jacobians(
    rows: np.ndarray, mask: np.ndarray, grid: SamplingGrid, flows: tuple[np.ndarray, np.ndarray]
) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's Jacobian J (count, generators, points), and the damped inverse of JJᵀ."""
    gradient_y, gradient_x = (
        (gradient.reshape(rows.shape) * mask)[:, None]
        for gradient in np.gradient(rows.reshape(-1, *grid.shape), axis=(1, 2))
    )
    jacobians = gradient_x * flows[0]
    jacobians += gradient_y * flows[1]
    # Rows are normalized, so the component along the row itself has no effect.
    jacobians -= (jacobians @ rows[:, :, None]) * rows[:, None]
    # Penalizing displacement keeps the step at zero for an image without texture.
    damping = 1e-3 / grid.size * sum(flow @ flow.T for flow in flows)
    return jacobians, np.linalg.inv((jacobians @ jacobians.mT + damping).astype(float)).astype(np.float32)
