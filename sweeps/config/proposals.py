"""The steps and the metric that `lcrc init` proposes for supervised data, as lines of a sweep file."""

import math
from dataclasses import dataclass

import numpy as np

from lcrc_dist.data import Dataset, Repeat
from lcrc_dist.data.dataset import get_container, take_rows
from lcrc_dist.features.tabular import Densifier, TableEncoder
from sweeps.config.image_proposals import DEFAULT_MODEL_DIM, EMBEDDING_LINES

MAX_TABULAR_FEATURES = 60  # up to this count, features are standardized instead of projected
MAX_DIM = 100
LANDMARK_COUNT = 200
MAX_BALANCED_RATIO = 3  # of the largest class size to the smallest

_LAM = "lam = { low = 1e-5, high = 100, log = true }"
_THETA2 = "theta2 = { low = 0.1, high = 100, log = true }"
_ENCODE = [
    "[preprocess]",
    'kind = "encode"  # imputes missing values, standardizes numbers, and encodes categories and dates',
    "",
]


@dataclass(frozen=True)
class StepProposal:
    lines: list[str]  # ends with an empty line
    job_seconds: float  # the estimated time of one trial on one split, summed over the studies


def propose_steps(dataset: Dataset, repeat: Repeat) -> StepProposal:
    """Propose the [preprocess], [features] and [model] tables."""
    if not dataset.has_features:
        return _propose_embedding_models(dataset, repeat)
    train, container = repeat.splits[0][0], get_container(dataset.X)
    weighting = _propose_class_weight(dataset, repeat)
    is_tabular = dataset.X.shape[1] <= MAX_TABULAR_FEATURES and dataset.image_shape is None
    if container == "sparse" and not is_tabular and dataset.image_shape is None:
        return _propose_sparse_models(dataset, len(train), weighting)
    is_regression = dataset.target_type == "continuous"
    subsample = take_rows(dataset.X, train[:: max(1, len(train) // (2 * MAX_DIM))])
    needs_encoding = is_tabular or container == "frame" or (is_regression and dataset.image_shape is None)
    subsample = subsample if container == "frame" else Densifier().transform(subsample)
    subsample = TableEncoder().fit_transform(subsample) if needs_encoding else subsample.astype(np.float64)
    if is_regression:
        proposal = _propose_regressors(len(train), subsample.shape[1], is_tabular)
    elif not repeat.has_validation_data:
        proposal = _propose_fixed_models()
    elif is_tabular:
        proposal = _propose_kernel_models(len(train), subsample.shape[1], weighting)
    else:
        proposal = _propose_projections(len(train), subsample, len(np.unique(dataset.y[train])), weighting)
    return StepProposal([*(_ENCODE if needs_encoding else []), *proposal.lines], proposal.job_seconds)


def propose_metric(dataset: Dataset, repeat: Repeat) -> list[str]:
    """Propose the `metric` line of [search], unless the recognition rate is suitable."""
    if dataset.target_type == "continuous":
        return ['metric = ["r2", "neg_root_mean_squared_error"]  # the first is optimized']
    if sizes := _describe_imbalance(dataset, repeat):
        return [f'metric = "balanced_accuracy"  # the classes are imbalanced: {sizes} training samples']
    return []


def format_model(kind: str, *settings: str) -> list[str]:
    return ["[[model]]", f'kind = "{kind}"', *settings, ""]


def _describe_imbalance(dataset: Dataset, repeat: Repeat) -> str | None:
    """Return the range of the class sizes, if the classes are imbalanced."""
    sizes = np.unique(dataset.y[repeat.train], return_counts=True)[1]
    is_imbalanced = dataset.target_type == "classes" and sizes.max() > MAX_BALANCED_RATIO * sizes.min()
    return f"{sizes.min():,} to {sizes.max():,}" if is_imbalanced else None


def _propose_class_weight(dataset: Dataset, repeat: Repeat) -> list[str]:
    return ['class_weight = "balanced"'] if _describe_imbalance(dataset, repeat) else []


def _propose_kernel_models(sample_count: int, feature_count: int, weighting: list[str]) -> StepProposal:
    # The norm of a typical standardized sample, so that the constant weighs as much as all other features.
    constant = f"constant_feature = {math.sqrt(feature_count):.1f}"
    kernel_settings = [constant, "tau = { low = 0.1, high = 10, log = true }"]
    if use_landmarks := sample_count > 2 * LANDMARK_COUNT:
        kernel_settings.append(f"landmarks = {LANDMARK_COUNT}  # Nyström approximation, for speed")
    lines = [
        "# constant_feature preserves each sample's norm after scaling to unit length.",
        *format_model("lcrc", _LAM, _THETA2, constant, *weighting),
        "# With few features, classes rarely span distinct subspaces, so these models use a Gaussian kernel.",
        *format_model("kcrc", _LAM, *kernel_settings, *weighting),
        *format_model("klcrc", _LAM, _THETA2, *kernel_settings, *weighting),
    ]
    dims = feature_count + 1, LANDMARK_COUNT if use_landmarks else sample_count
    return StepProposal(lines, sum(_estimate_lcrc_seconds(sample_count, dim) for dim in dims))


def _propose_projections(
    sample_count: int, subsample: np.ndarray, class_count: int, weighting: list[str]
) -> StepProposal:
    centered = subsample - subsample.mean(axis=0)
    rank = np.linalg.matrix_rank(centered @ centered.T, hermitian=True)
    # The margin is for the other splits, whose rank may be lower.
    dims = {"eigenfaces": max(1, min(MAX_DIM, int(0.75 * rank)))}
    if class_count >= 10:  # LDA has at most class_count - 1 dimensions
        dims["lda"] = min(class_count - 1, dims["eigenfaces"])
    lines = []
    for kind, dim in dims.items():
        hint = "  # a list, such as [10, 30], compares several values" if kind == "eigenfaces" else ""
        lines += ["[[features]]", f'kind = "{kind}"', f"dim = {dim}{hint}", ""]
    for kind, ranges in {"crc": [_LAM], "wcrc": [_LAM], "lcrc": [_LAM, _THETA2]}.items():
        lines += format_model(kind, *ranges, *weighting)
    return StepProposal(lines, sum(_estimate_lcrc_seconds(sample_count, dim) for dim in dims.values()))


def _propose_embedding_models(dataset: Dataset, repeat: Repeat) -> StepProposal:
    sample_count = len(repeat.splits[0][0])
    if dataset.target_type == "continuous":
        proposal = _propose_regressors(sample_count, DEFAULT_MODEL_DIM, is_tabular=False)
    elif not repeat.has_validation_data:
        proposal = _propose_fixed_models()
    else:
        weighting = _propose_class_weight(dataset, repeat)
        lines = [*format_model("crc", _LAM, *weighting), *format_model("lcrc", _LAM, _THETA2, *weighting)]
        proposal = StepProposal(lines, _estimate_lcrc_seconds(sample_count, DEFAULT_MODEL_DIM))
    return StepProposal([*EMBEDDING_LINES, *proposal.lines], proposal.job_seconds)


def _propose_fixed_models() -> StepProposal:
    lines = [
        "# One training sample per class leaves no validation data for a search, so lam is fixed.",
        *format_model("crc", "lam = 0.01"),
        *format_model("src", "lam = 0.01"),
    ]
    return StepProposal(lines, 0.0)


def _propose_regressors(sample_count: int, feature_count: int, is_tabular: bool) -> StepProposal:
    lines = format_model("sklearn.linear_model:Ridge", "alpha = { low = 1e-3, high = 1e6, log = true }")
    seconds = 0.005 + sample_count * feature_count * min(sample_count, feature_count) / 1e10
    if is_tabular:
        lines += format_model(
            "sklearn.ensemble:HistGradientBoostingRegressor",
            "learning_rate = { low = 0.02, high = 0.3, log = true }",
            "max_leaf_nodes = { low = 4, high = 64, log = true }",
            "min_samples_leaf = { low = 2, high = 50, log = true }",
        )
        seconds += 0.15 + sample_count * feature_count / 1e6
    return StepProposal(lines, seconds)


def _propose_sparse_models(dataset: Dataset, sample_count: int, weighting: list[str]) -> StepProposal:
    lines = [
        "# These steps keep the samples sparse.",
        "[preprocess]",
        'kind = "sklearn.preprocessing:MaxAbsScaler"',
        "",
    ]
    if dataset.target_type == "continuous":
        lines += format_model("sklearn.linear_model:Ridge", "alpha = { low = 0.01, high = 1000, log = true }")
    else:
        lines += format_model(
            "sklearn.svm:LinearSVC", "C = { low = 1e-3, high = 10, log = true }", *weighting
        )
    fit_count = len(np.unique(dataset.y)) - 1 if dataset.target_type == "classes" else 1
    return StepProposal(lines, 0.01 + fit_count * dataset.X.nnz * sample_count / len(dataset.y) / 2e6)


def _estimate_lcrc_seconds(sample_count: int, dim: int) -> float:
    """Estimate 50 LCRC iterations in the cheaper of its two forms. CRC and WCRC are negligible."""
    return 0.015 + 50 * min(3 * sample_count * dim * (dim + 20) + dim**3, 2 * sample_count**3) / 2e10
