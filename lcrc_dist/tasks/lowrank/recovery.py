"""Equations (5) and (6) on a clip's k-space: hold out measurements, and score the relative error on them."""

import math
from typing import Annotated, Any, ClassVar, Literal

import numpy as np
from pydantic import Field

from lcrc_dist.data.config import Count
from lcrc_dist.data.matrices import MatrixReader
from lcrc_dist.errors import InputError
from lcrc_dist.lowrank.compressive.operators import (
    TotalVariation,
    UndersampledFourier,
    Wavelets,
    fourier_in_time,
    sampling_mask,
)
from lcrc_dist.lowrank.compressive.recovery import Recovery
from lcrc_dist.lowrank.pca import compute_observed_mask
from lcrc_dist.lowrank.simulate import beating_phantom
from lcrc_dist.tasks.lowrank.config import LowRankDataConfig
from lcrc_dist.tasks.lowrank.held_out import HeldOutTask, Solver, compute_relative_error, flatten_frames
from lcrc_dist.utils.cache import Cache
from lcrc_dist.utils.validation import validate_array


class RecoveryConfig(LowRankDataConfig):
    domain: Literal["image", "kspace", "centred_kspace"] = "image"
    mask: Any = None
    fraction: Annotated[float, Field(gt=0, le=1)] | None = None
    wavelet: str = "db4"
    levels: Count = 3
    time: Literal["fourier", "none"] | None = None
    total_variation: bool = False


class CompressiveRecovery(HeldOutTask[Recovery]):
    name = "compressive_recovery"
    config_class = RecoveryConfig
    unit_name = "measurements"
    directions: ClassVar = {"error": False}

    def load_data(self, config: RecoveryConfig, reader: MatrixReader) -> tuple[int, list[np.ndarray]]:
        if config.builtin:
            clip = config.run_simulation(
                beating_phantom, self.seed, lambda args: args["frames"] * args["size"] ** 2
            )
        else:
            clip = reader.read_matrix().values
        is_image, mask = config.domain == "image", reader.read_array("mask")
        clip = validate_array("data.x", clip, (3,), missing=not is_image, real=False)
        if config.fraction and (mask is not None or not is_image):
            raise InputError(
                'data.fraction draws a mask for domain = "image", so it excludes data.mask and k-space input'
            )
        if mask is None:
            mask = sampling_mask(clip.shape, config.fraction or 0.25, self.seed) if is_image else clip != 0
        self.mask = compute_observed_mask(clip, mask)
        if config.domain == "centred_kspace":
            self.mask = np.fft.ifftshift(self.mask, axes=(1, 2))
            clip = np.fft.ifftshift(clip, axes=(1, 2)) * _compute_centering_phases(*clip.shape[1:])
        self.y = (np.fft.fft2(clip, norm="ortho") if is_image else clip)[self.mask]
        self.truth = flatten_frames(clip) if is_image else None
        frames, height, width = clip.shape
        self.W: TotalVariation | Wavelets | None = None
        if config.total_variation:
            if {"wavelet", "levels"} & config.model_fields_set:
                raise InputError(
                    "data.total_variation replaces the wavelets: remove data.wavelet and data.levels"
                )
            self.W = TotalVariation((height, width))
        elif config.wavelet != "none":
            self.W = Wavelets((height, width), config.wavelet, config.levels)
        self.has_F = config.time == "fourier" if config.time else not config.total_variation
        self.summary |= {"frames": frames, "image shape": [height, width], "measurements": len(self.y)}
        if self.truth is not None:
            zero_filled = UndersampledFourier(self.mask).rmatvec(self.y)
            self.summary["error when zero-filled"] = round(
                compute_relative_error(zero_filled, self.truth.ravel()), 4
            )
        return len(self.y), [self.mask, clip if is_image else self.y]

    def estimate_trial_bytes(self) -> int:
        return 20 * 16 * self.mask.size

    def _build_operator(self, measurements: np.ndarray) -> UndersampledFourier:
        mask = np.zeros(self.mask.shape, bool)
        mask.flat[np.flatnonzero(self.mask)[measurements]] = True
        return UndersampledFourier(mask)

    def fit(self, solver: Solver, train: np.ndarray, cache: Cache) -> Recovery:
        recover, arguments = solver
        # eps bounds the noise norm of all measurements, so it is scaled to the size of the split.
        eps = arguments.get("eps", 0) * math.sqrt(len(train) / len(self.y))
        F = fourier_in_time(len(self.mask)) if self.has_F else None
        return recover(self._build_operator(train), self.y[train], W=self.W, F=F, **arguments | {"eps": eps})

    def score(self, fit: Recovery, train: np.ndarray, held_out: np.ndarray, cache: Cache) -> dict[str, float]:
        return {
            "error": compute_relative_error(
                self._build_operator(held_out).matvec(fit.X.ravel()), self.y[held_out]
            )
        }

    def describe_fit(self, fit: Recovery) -> dict[str, float]:
        metrics: dict[str, float] = {"rank": len(fit.singular_values)}
        if self.truth is not None:
            metrics["true_error"] = compute_relative_error(fit.X, self.truth)
        return metrics

    def get_arrays(self, fit: Recovery, cache: Cache) -> dict[str, np.ndarray]:
        parts = {"low_rank": fit.low_rank, "sparse": fit.sparse} if fit.sparse.any() else {}
        shape = np.array(self.mask.shape[1:])
        return {
            "X": fit.X,
            **parts,
            "singular_values": fit.singular_values,
            "image_shape": shape,
            "mask": self.mask,
        }


def _compute_centering_phases(height: int, width: int) -> np.ndarray:
    """Return the phases that shift the image's origin from its center, as in scanner data, to its corner."""
    row_phases, column_phases = (
        np.exp(-2j * np.pi * np.fft.fftfreq(side) * (side // 2)) for side in (height, width)
    )
    return np.outer(row_phases, column_phases)
