"""The coding statistics of a form as a function of γ, in single precision where that is accurate enough."""

from functools import cache

from lcrc_dist.classifiers.dual import DualForm
from lcrc_dist.classifiers.primal import PrimalForm
from lcrc_dist.classifiers.sample_weights import CodingStatistics, StatisticsFunction
from lcrc_dist.utils.typing import Array

# On random problems, float32 changed γ by less than this times the amplification. Above the maximum,
# one step can also magnify the error of earlier ones.
_SINGLE_ERROR, _MAX_AMPLIFICATION = 8e-7, 125.0


def create_statistics_function(
    form: PrimalForm | DualForm,
    penalty: float | Array,
    kappa: float,
    theta2: float = 0.0,
    tolerance: float = 0.0,
) -> StatisticsFunction:
    """`penalty` is that at γ = 0. Rounding may change the γ of LCRC with `theta2` by up to `tolerance`."""
    get_step, slope = cache(form.create_step), penalty * kappa
    min_penalty, max_penalty = (
        (penalty,) * 2 if isinstance(penalty, float) else (penalty.min(), penalty.max())
    )
    class_ratio, limit = max_penalty / min_penalty, min(tolerance / _SINGLE_ERROR, _MAX_AMPLIFICATION)
    is_single = theta2 < limit and form.fits_single_precision(min_penalty)

    def is_accurate(max_weight: float, max_update: float = 0.0) -> bool:
        # Scaled by its diagonal, S has a condition number of at most the ratio of the penalties.
        return (1 + max_weight + max_update) * class_ratio * (1 + kappa * max_weight) < limit

    def compute_statistics(weights: Array | None) -> CodingStatistics:
        nonlocal is_single
        if weights is None:  # the first step gives γ = l + θ̃₂ neg², where neg is at most class_ratio / 4
            return get_step(is_single and is_accurate(1 + theta2 * class_ratio**2 / 16))(penalty)
        penalties = slope * weights + penalty
        if is_single and is_accurate(max_weight := weights[weights.argmax()]):
            statistics = get_step(True)(penalties)
            negative = statistics.negative
            if is_accurate(max_weight, theta2 * negative[negative.argmax()] ** 2):
                return statistics
        is_single = False
        return get_step(False)(penalties)

    return compute_statistics
