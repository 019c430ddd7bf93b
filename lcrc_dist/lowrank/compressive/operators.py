"""Linear operators on an image sequence stored as a matrix X with one flattened frame per column."""

import numpy as np
import pywt
from numpy.typing import ArrayLike
from scipy import fft
from scipy.sparse.linalg import LinearOperator, aslinearoperator

from lcrc_dist.errors import InputError, suggest_name
from lcrc_dist.utils.validation import check_count, validate_mask, validate_positive


def sampling_mask(shape: tuple[int, int, int], fraction: float, seed: int = 0) -> np.ndarray:
    """Draw a random k-space mask whose density is proportional to 1/(1 + radius).

    Parameters
    ----------
    shape : tuple of int
        (n_frames, height, width).
    fraction : float
        Expected fraction of sampled frequencies, in (0, 1].
    seed : int, default=0
        Random seed.

    Returns
    -------
    ndarray of bool
        True at the sampled frequencies. Frequency 0 is at index 0.
    """
    if validate_positive("fraction", fraction) > 1:
        raise InputError(f"fraction must be at most 1; got {fraction}")
    _, height, width = shape
    weights = 1 / (1 + np.hypot(fft.fftfreq(height, 1 / height)[:, None], fft.fftfreq(width, 1 / width)))
    # Probabilities are clipped to 1, so the normalization constant needs a fixed-point iteration.
    probabilities = weights
    for _ in range(200):
        probabilities = np.minimum(probabilities * fraction / probabilities.mean(), 1)
    return np.random.default_rng(seed).random(shape) < probabilities


class UndersampledFourier(LinearOperator):
    """The measurement operator X.ravel() ↦ `np.fft.fft2(frames, norm="ortho")[mask]`.

    Parameters
    ----------
    mask : array-like of bool with shape (n_frames, height, width)
        True at the sampled frequencies. Frequency 0 is at index 0; `np.fft.ifftshift` converts a centered
        mask.

    Attributes
    ----------
    matrix_shape : tuple of int
        The shape of X, (height × width, n_frames).
    """

    def __init__(self, mask: ArrayLike) -> None:
        mask = validate_mask("mask", mask)
        if mask.ndim != 3 or not mask.any():
            raise InputError(
                f"mask must have shape (frames, height, width) and a True entry; got shape {mask.shape}"
            )
        frame, row, column = np.nonzero(mask)
        self._grid_shape = (*mask.shape[1:], len(mask))
        self._sampled_indices = np.ravel_multi_index((row, column, frame), self._grid_shape)
        self.matrix_shape = (mask[0].size, len(mask))
        super().__init__(complex, (len(frame), mask.size))

    def _matvec(self, x: np.ndarray) -> np.ndarray:
        return fft.fft2(x.reshape(self._grid_shape), axes=(0, 1), norm="ortho").take(self._sampled_indices)

    def _rmatvec(self, y: np.ndarray) -> np.ndarray:
        spectrum = np.zeros(self.shape[1], np.result_type(y, np.complex64))
        spectrum[self._sampled_indices] = y.ravel()
        return fft.ifft2(
            spectrum.reshape(self._grid_shape), axes=(0, 1), norm="ortho", overwrite_x=True
        ).ravel()


class Wavelets(LinearOperator):
    """W: the orthonormal 2-D wavelet transform, with periodic boundaries, of the image in each column.

    Each level is two products with small matrices, which is several times faster than convolution for a stack
    of frames. Along an axis of odd length, the last row or column is left unchanged.

    Parameters
    ----------
    image_shape : tuple of int
        (height, width).
    wavelet : str, default="db4"
        The PyWavelets name of an orthogonal wavelet: "haar", "dbN", "symN" or "coifN".
    levels : int, default=3
        Maximum number of decomposition levels.
    """

    def __init__(self, image_shape: tuple[int, int], wavelet: str = "db4", levels: int = 3) -> None:
        orthogonal_names = [
            name for name in pywt.wavelist(kind="discrete") if name.startswith(("haar", "db", "sym", "coif"))
        ]
        if wavelet not in orthogonal_names:
            raise InputError(
                f"wavelet {wavelet!r} is not orthogonal. {suggest_name(str(wavelet), orthogonal_names)}"
            )
        check_count("levels", levels)
        height, width = self._image_shape = image_shape
        self._levels = [
            (_build_level_matrix(height >> level, wavelet), _build_level_matrix(width >> level, wavelet))
            for level in range(min(levels, min(image_shape).bit_length() - 1))
        ]
        super().__init__(float, (height * width, height * width))

    def _matmat(self, columns: np.ndarray) -> np.ndarray:
        return self._apply_levels(columns, self._levels)

    def _rmatmat(self, columns: np.ndarray) -> np.ndarray:
        transposed_levels = [(vertical.T, horizontal.T) for vertical, horizontal in reversed(self._levels)]
        return self._apply_levels(columns, transposed_levels)

    def _apply_levels(self, columns: np.ndarray, levels: list[tuple[np.ndarray, np.ndarray]]) -> np.ndarray:
        result = np.array(columns, np.result_type(columns, np.float32), order="C")
        stack = result.view(result.real.dtype).reshape(*self._image_shape, -1)
        for vertical, horizontal in levels:
            approximation = stack[: len(vertical), : len(horizontal)]
            row_transformed = horizontal.astype(stack.dtype) @ approximation
            output = approximation.transpose(1, 0, 2)
            np.matmul(vertical.astype(stack.dtype), row_transformed.transpose(1, 0, 2), out=output)
        return result


def _build_level_matrix(length: int, wavelet: str) -> np.ndarray:
    matrix, even_length = np.eye(length), length - length % 2
    matrix[:even_length, :even_length] = np.vstack(
        pywt.dwt(np.eye(even_length), wavelet, mode="periodization", axis=0)
    )
    return matrix


class TotalVariation(LinearOperator):
    """W: the forward differences of the image in each column, which make the penalty its total variation.

    As `W` of `recover_joint`, it replaces ‖WX‖₁ by the sum of the isotropic total variations of the images:
    over all pixels, the Euclidean norm of the vertical and the horizontal difference. Differences across the
    image boundary are 0.

    Parameters
    ----------
    image_shape : tuple of int
        (height, width).

    Attributes
    ----------
    group_size : int
        2: the output stacks the vertical and the horizontal differences, which are penalized in pairs.
    """

    group_size = 2

    def __init__(self, image_shape: tuple[int, int]) -> None:
        if np.shape(image_shape) != (2,):
            raise InputError(f"image_shape must be (height, width); got {image_shape!r}")
        for name, length in zip(("height", "width"), image_shape, strict=True):
            check_count(name, length)
        height, width = self._image_shape = image_shape
        super().__init__(float, (2 * height * width, height * width))

    def _matmat(self, columns: np.ndarray) -> np.ndarray:
        images = columns.reshape(*self._image_shape, -1).astype(
            np.result_type(columns, np.float32), copy=False
        )
        differences = np.zeros((2, *images.shape), images.dtype)
        np.subtract(images[1:], images[:-1], out=differences[0, :-1])
        np.subtract(images[:, 1:], images[:, :-1], out=differences[1, :, :-1])
        return differences.reshape(self.shape[0], -1)

    def _rmatmat(self, columns: np.ndarray) -> np.ndarray:
        vertical, horizontal = columns.reshape(2, *self._image_shape, -1)
        images = np.zeros(vertical.shape, np.result_type(columns, np.float32))
        images[1:] += vertical[:-1]
        images[:-1] -= vertical[:-1]
        images[:, 1:] += horizontal[:, :-1]
        images[:, :-1] -= horizontal[:, :-1]
        return images.reshape(self.shape[1], -1)


def fourier_in_time(frames: int) -> LinearOperator:
    """Create F, such that XF is the orthonormal Fourier transform of each row of X.

    Parameters
    ----------
    frames : int
        Number of columns of X.

    Returns
    -------
    LinearOperator of shape (frames, frames)
        The discrete Fourier transform.
    """
    check_count("frames", frames)
    return aslinearoperator(fft.fft(np.eye(frames), norm="ortho"))


def check_image_shapes_match(A: object, W: object) -> None:
    """Raise InputError if A and W reshape a column of X to images of different shapes."""
    if isinstance(A, UndersampledFourier) and isinstance(W, Wavelets | TotalVariation):
        expected, actual = A._grid_shape[:2], tuple(map(int, W._image_shape))
        if actual != expected:
            raise InputError(f"W has image_shape={actual}, but the frames of A's mask have shape {expected}")
