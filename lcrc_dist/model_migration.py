"""Migration of model files from format 1, which stored the class and attribute names of release 0.1.0.

The tables here describe that release, and never change.
"""

import io
import json
import zipfile
from collections.abc import Mapping
from typing import Any

import numpy as np

from lcrc_dist.serialization import TYPE_SPECS, restore_object
from lcrc_dist.utils.object_tree import replace_nested

_ESTIMATOR_TAGS = {
    "CRC": "crc",
    "WCRC": "wcrc",
    "LCRC": "lcrc",
    "SRC": "src",
    "Eigenfaces": "eigenfaces",
    "RegularizedLDA": "lda",
    "INNLP": "innlp",
    "HOG": "hog",
    "Pixels": "pixels",
    "Aligner": "aligner",
}
_ESTIMATOR_STATE_KEYS = {
    "n_features_in_": "feature_count",
    "feature_names_in_": "feature_names",
    "_sklearn_output_config": "output_config",
    "classes_": "classes",
    "weights_": "weights",
    "rule_": "rule",
    "history_": "history",
    "n_iter_": "step_count",
    "class_sizes_": "class_sizes",
    "samples_": "samples",
    "components_": "components",
    "bases_": "bases",
}
# Class name → the type tag, and the state key of each attribute. None drops the attribute.
_RECORDS: dict[str, tuple[str, dict[str, str | None]]] = {
    "Rule": ("decision_rule", {"embedding": "encoder", "groups": "scorers"}),
    "SmallClasses": (
        "code_scorer",
        {"classes": "class_indices", "first_row": "start_row", "coder": "coding_matrix", "grams": "grams"},
    ),
    "LargeClasses": ("quadratic_scorer", {"classes": "class_indices", "forms": "triangles"}),
    "FeatureEmbedding": (
        "primal_encoder",
        {
            "key": None,
            "scaling": "scaler",
            "nystroem": "nystroem_map",
            "rotation": "rotation",
            "samples": "samples",
        },
    ),
    "KernelEmbedding": (
        "dual_encoder",
        {"scaling": "scaler", "kernel": "kernel", "samples": "samples", "basis": "eigenbasis"},
    ),
    "Scaling": ("sample_scaler", {"constant": "constant_feature", "omega": "feature_weights"}),
    "Kernel": ("kernel", {"name": "name", "tau": "tau"}),
    "Nystroem": ("nystroem_map", {"kernel": "kernel", "landmarks": "landmarks", "whitening": "whitening"}),
}


def migrate_object(class_name: str, params: Mapping[str, Any], attributes: Mapping[str, Any]) -> Any:
    """Construct the object that format 1 stored under `class_name`. Its children are already migrated."""
    if class_name in _ESTIMATOR_TAGS:
        state = {_ESTIMATOR_STATE_KEYS[name]: value for name, value in attributes.items()}
        return restore_object(_ESTIMATOR_TAGS[class_name], params, state)
    tag, state_keys = _RECORDS[class_name]
    state = {key: attributes[name] for name, key in state_keys.items() if key}
    if class_name == "LargeClasses":
        # A quadratic form depends only on the symmetric part of its matrix.
        matrices = attributes["forms"]
        rows, columns = np.triu_indices(matrices.shape[-1])
        state["triangles"] = (matrices[..., rows, columns] + matrices[..., columns, rows]) / 2
    return restore_object(tag, {}, state)


class LegacyRecord:
    """The attributes of an object from release 0.1.0 that is nested in another library's estimator."""


def migrate_skops_archive(content: bytes) -> bytes:
    """Update the import paths of our classes in a skops archive. Removed classes become `LegacyRecord`."""

    def migrate_node(node: dict[str, Any]) -> dict[str, Any]:
        module, class_name = node.get("__module__"), node.get("__class__")
        if isinstance(module, str) and module.startswith("lcrc_dist."):
            if class_name in _RECORDS:
                node.update(__module__=__name__, __class__=LegacyRecord.__name__)
            elif class_name in _ESTIMATOR_TAGS:
                import_path = TYPE_SPECS[_ESTIMATOR_TAGS[class_name]].import_path
                node["__module__"], node["__class__"] = import_path.split(":")
        return node

    buffer = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(content)) as source, zipfile.ZipFile(buffer, "w") as target:
        for name in source.namelist():
            data = source.read(name)
            if name == "schema.json":
                data = json.dumps(json.loads(data, object_hook=migrate_node)).encode()
            target.writestr(name, data)
    return buffer.getvalue()


def migrate_legacy_records(root: Any) -> Any:
    """Replace each `LegacyRecord` in `root`. No two record classes have the same set of attribute names."""

    def migrate_record(value: Any) -> Any:
        if not isinstance(value, LegacyRecord):
            return value
        (class_name,) = (name for name, (_, keys) in _RECORDS.items() if keys.keys() == vars(value).keys())
        return migrate_object(class_name, {}, migrate_legacy_records(vars(value)))

    return replace_nested(root, migrate_record)
