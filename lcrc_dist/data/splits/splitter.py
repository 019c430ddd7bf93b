"""Validation splits from the scikit-learn splitter that `splits.kind` names."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from itertools import islice
from pkgutil import resolve_name
from typing import Any

import numpy as np

from lcrc_dist.data.config import MAX_SPLITS, SplitsTable
from lcrc_dist.data.dataset import Dataset, take_rows
from lcrc_dist.errors import InputError, format_error, suggest_name
from lcrc_dist.utils.signatures import get_parameters


class RepeatSplitter:
    """Applies `splits.kind` to the training rows of one repeat. `split_count` is known before any split."""

    def __init__(
        self, dataset: Dataset, train: np.ndarray, splits: SplitsTable, seed: int, repeat_index: int
    ) -> None:
        self._dataset, self._rows = dataset, np.sort(train)
        self._groups = _select_groups(dataset, self._rows)
        self._inputs = take_rows(dataset.X, self._rows), dataset.y[self._rows], self._groups
        self._name = splits.kind if isinstance(splits.kind, str) else type(splits.kind).__name__
        # Repeat 0 has the splits that the splitter gives outside a sweep with random_state=seed.
        if repeat_index:
            seed = int(np.random.SeedSequence([seed, repeat_index]).generate_state(1)[0])
        with self._translate_errors():
            self._splitter = _build_splitter(splits.kind, splits.model_extra or {}, seed)
            self.split_count = int(self._splitter.get_n_splits(*self._inputs))
        if not 1 <= self.split_count <= MAX_SPLITS:
            raise InputError(
                f"splits.kind: {self._name} makes {self.split_count:,} splits of {len(train):,} training "
                f"samples; the number must be from 1 to {MAX_SPLITS:,}"
            )

    def make_splits(self) -> list[tuple[np.ndarray, np.ndarray]]:
        """Return the rows to fit and to validate on, in the splitter's order."""
        with self._translate_errors():
            pairs = [
                (self._select_rows(fit), self._select_rows(validation))
                for fit, validation in islice(self._splitter.split(*self._inputs), self.split_count + 1)
            ]
        if len(pairs) != self.split_count:
            raise InputError(
                f"splits.kind: {self._name} does not yield the {self.split_count} splits that its "
                "get_n_splits returns"
            )
        for number, (fit, validation) in enumerate(pairs, 1):
            self._check_split(fit, validation, f"splits.kind: split {number} of {self._name}")
        return pairs

    def _select_rows(self, indices: Any) -> np.ndarray:
        return self._rows[np.asarray(indices)] if len(indices) else self._rows[:0]

    def _check_split(self, fit: np.ndarray, validation: np.ndarray, subject: str) -> None:
        if not len(fit) or not len(validation):
            raise InputError(f"{subject} has no samples to {'validate on' if len(fit) else 'fit'}")
        if len(common_rows := validation[np.isin(validation, fit)]):
            raise InputError(f"{subject} has {self._dataset.sources[common_rows[0]]} on both sides")
        groups = self._dataset.groups
        if groups is not None and len(common_groups := np.intersect1d(groups[fit], groups[validation])):
            raise InputError(
                f"{subject} has group {common_groups.item(0)!r} on both sides. "
                "Use a splitter that takes groups, such as GroupKFold, or remove data.groups"
            )

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        try:
            yield
        except InputError:
            raise
        except Exception as error:  # a user's splitter can raise any exception
            hint = " Set data.groups." if self._groups is None and "groups" in str(error) else ""
            raise InputError(f"splits.kind: {self._name} failed: {format_error(error)}{hint}") from error


def _build_splitter(kind: Any, arguments: Mapping[str, Any], seed: int) -> Any:
    target = resolve_name(kind) if isinstance(kind, str) else kind
    if not all(hasattr(target, method) for method in ("split", "get_n_splits")):
        raise InputError(f"splits.kind: {kind!r:.80} is not a splitter, which has split and get_n_splits")
    if not isinstance(target, type):
        if arguments:
            raise InputError(f"splits.{min(arguments)}: kind is a splitter object, which takes no arguments")
        splitter = copy.deepcopy(target)  # the caller's object and its random state stay unchanged
        if _needs_seed(vars(splitter)):
            splitter.random_state = seed
        return splitter
    parameters = get_parameters(target)
    accepts_any = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    if not accepts_any and (unknown := arguments.keys() - parameters.keys()):
        raise InputError(f"splits: unknown key {min(unknown)!r}. {suggest_name(min(unknown), parameters)}")
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    return target(
        **{**arguments, "random_state": seed} if _needs_seed({**defaults, **arguments}) else arguments
    )


def _needs_seed(settings: Mapping[str, Any]) -> bool:
    """KFold and its relatives reject a seed unless they shuffle."""
    return settings.get("random_state", 0) is None and bool(settings.get("shuffle", True))


def _select_groups(dataset: Dataset, rows: np.ndarray) -> np.ndarray | None:
    if dataset.groups is None:
        return None
    groups = dataset.groups[rows]
    # A test set without groups converts integer groups to text, which splitters would sort differently.
    if groups.dtype.kind == "U" and (dataset.groups == "").any():
        with suppress(ValueError, OverflowError):
            if ((integers := groups.astype(np.int64)).astype(str) == groups).all():
                return integers
    return groups
