"""The stored state of each class that a model file can contain without `trust`.

Type tags, state keys and estimators' parameter names are the file format, and never change. Modules, classes
and attributes can be renamed freely, together with their entry here. A new type, parameter or optional state
key needs no new format version: a file that lacks one gets the default.

Classes are referenced by import path, so that reading a model's layout does not import scikit-learn.
"""

import inspect
from collections.abc import Mapping
from dataclasses import dataclass, field
from pkgutil import resolve_name
from typing import Any, NamedTuple


class StoredObject(NamedTuple):
    """An object as its type tag, its constructor parameters (estimators only), and its state."""

    tag: str
    params: dict[str, Any]
    state: dict[str, Any]


class UnknownStateError(LookupError):
    """A file has a type tag, parameter or state key that this release does not define."""


@dataclass(frozen=True)
class TypeSpec:
    """How a class is stored.

    `attributes` maps each state key to an attribute. An estimator is constructed from its parameters, and the
    attributes are then set. Any other class receives them as keyword arguments of its constructor, or of the
    class method `factory`.
    """

    import_path: str
    attributes: Mapping[str, str] = field(default_factory=dict)
    is_estimator: bool = False
    factory: str | None = None


def _define_estimator(import_path: str, **attributes: str) -> TypeSpec:
    common_attributes = {
        "feature_count": "n_features_in_",
        "feature_names": "feature_names_in_",
        "output_config": "_sklearn_output_config",  # written by set_output
    }
    return TypeSpec(f"lcrc_dist.{import_path}", common_attributes | attributes, is_estimator=True)


def _define_record(import_path: str, *, factory: str | None = None, **attributes: str) -> TypeSpec:
    return TypeSpec(f"lcrc_dist.{import_path}", attributes, factory=factory)


_CLASSIFIER_STATE = {"classes": "classes_", "weights": "weights_", "rule": "rule_"}

TYPE_SPECS = {
    "crc": _define_estimator("classifiers.estimators:CRC", **_CLASSIFIER_STATE),
    "wcrc": _define_estimator("classifiers.estimators:WCRC", **_CLASSIFIER_STATE),
    "lcrc": _define_estimator(
        "classifiers.estimators:LCRC", **_CLASSIFIER_STATE, history="history_", step_count="n_iter_"
    ),
    "procrc": _define_estimator("classifiers.procrc:ProCRC", **_CLASSIFIER_STATE),
    "src": _define_estimator(
        "classifiers.sparse_representation:SRC",
        classes="classes_",
        class_sizes="class_sizes_",
        samples="samples_",
    ),
    "eigenfaces": _define_estimator("features.projections:Eigenfaces", components="components_"),
    "lda": _define_estimator("features.projections:RegularizedLDA", components="components_"),
    "innlp": _define_estimator("features.projections:INNLP", components="components_"),
    "hog": _define_estimator("features.hog:HOG"),
    "pixels": _define_estimator("features.pixels:Pixels"),
    "aligner": _define_estimator("features.alignment:Aligner", bases="bases_"),
    "table_encoder": _define_estimator(
        "features.tabular:TableEncoder",
        column_types="column_types_",
        fill_values="fill_values_",
        mean="mean_",
        scale="scale_",
        categories="categories_",
    ),
    "densifier": _define_estimator("features.tabular:Densifier"),
    "image_embedder": _define_estimator(
        "features.embeddings:ImageEmbedder", revision="revision_", version="version_"
    ),
    "decision_rule": _define_record(
        "classifiers.prediction:DecisionRule", encoder="encoder", scorers="scorers"
    ),
    "primal_rule": _define_record(
        "classifiers.primal:PrimalRule",
        factory="from_factors",
        encoder="encoder",
        inverse="inverse",
        inverse_penalties="inverse_penalties",
        small_classes="small_class_batches",
        large_classes="quadratic_scorers",
    ),
    "procrc_rule": _define_record(
        "classifiers.procrc:ProCRCRule",
        coding_rule="coding_rule",
        ridge="ridge",
        coupling="coupling",
        code_scale="code_scale",
    ),
    "code_scorer": _define_record(
        "classifiers.prediction:CodeScorer",
        class_indices="class_indices",
        start_row="start_row",
        coding_matrix="coding_matrix",
        grams="grams",
    ),
    "quadratic_scorer": _define_record(
        "classifiers.prediction:QuadraticScorer",
        factory="from_triangles",
        class_indices="class_indices",
        triangles="triangles",
    ),
    "primal_encoder": _define_record(
        "classifiers.query_encoding:PrimalEncoder",
        scaler="scaler",
        nystroem_map="nystroem_map",
        rotation="rotation",
        samples="samples",
    ),
    "dual_encoder": _define_record(
        "classifiers.query_encoding:DualEncoder",
        scaler="scaler",
        kernel="kernel",
        samples="samples",
        eigenbasis="eigenbasis",
    ),
    "sample_scaler": _define_record(
        "classifiers.kernels:SampleScaler",
        constant_feature="constant_feature",
        feature_weights="feature_weights",
    ),
    "kernel": _define_record("classifiers.kernels:Kernel", name="name", tau="tau"),
    "nystroem_map": _define_record(
        "classifiers.kernels:NystroemMap", kernel="kernel", landmarks="landmarks", whitening="whitening"
    ),
}


def get_type_tag(value: Any) -> str | None:
    """Return the tag of the exact class of `value`, or None. A subclass may have additional state."""
    cls = type(value)
    import_path = f"{cls.__module__}:{cls.__qualname__}"
    return next((tag for tag, spec in TYPE_SPECS.items() if spec.import_path == import_path), None)


def export_object(tag: str, value: Any) -> StoredObject:
    """Return the parameters and state of `value`. Attributes that it does not have are omitted."""
    spec, missing = TYPE_SPECS[tag], object()
    state = {
        key: item
        for key, attribute in spec.attributes.items()
        if (item := getattr(value, attribute, missing)) is not missing
    }
    return StoredObject(tag, value.get_params(deep=False) if spec.is_estimator else {}, state)


def restore_object(tag: str, params: Mapping[str, Any], state: Mapping[str, Any]) -> Any:
    """Construct an object from the result of `export_object`."""
    if tag not in TYPE_SPECS:
        raise UnknownStateError(f"type {tag!r}")
    spec = TYPE_SPECS[tag]
    cls = resolve_name(spec.import_path)
    if unknown_keys := state.keys() - spec.attributes.keys():
        raise UnknownStateError(f"state key {min(unknown_keys)!r} of {tag!r}")
    attributes = {spec.attributes[key]: item for key, item in state.items()}
    if not spec.is_estimator:
        return (getattr(cls, spec.factory) if spec.factory else cls)(**attributes)
    if unknown_names := params.keys() - inspect.signature(cls).parameters.keys():
        raise UnknownStateError(f"parameter {min(unknown_names)!r} of {tag!r}")
    estimator = cls(**params)
    for attribute, item in attributes.items():
        setattr(estimator, attribute, item)
    return estimator
