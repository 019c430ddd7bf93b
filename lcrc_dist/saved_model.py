"""A fitted pipeline as one .npz file, without pickle.

The entry "header" is JSON with the format version, the layout of a raw sample, and the steps. A value that
JSON cannot represent is an object with one tag, such as {"array": NAME}, where NAME is another entry. Our
classes are stored as `lcrc_dist.serialization` defines. Any other object is embedded in skops' format.

MLflow models that release 0.1.0 logged import `load_model` from this module.
"""

import io
import json
import pickle
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from types import FunctionType
from typing import TYPE_CHECKING, Any

import numpy as np

from lcrc_dist.errors import InputError, format_error
from lcrc_dist.model_migration import migrate_legacy_records, migrate_object, migrate_skops_archive
from lcrc_dist.serialization import UnknownStateError, export_object, get_type_tag, restore_object
from lcrc_dist.utils.object_tree import replace_nested

if TYPE_CHECKING:
    from sklearn.pipeline import Pipeline

    from lcrc_dist.model_pipeline import ModelPipeline

FORMAT = 2

# Inside a skops archive, one of our objects is the dict {_PLACEHOLDER_KEY: its JSON}.
_PLACEHOLDER_KEY = "lcrc_dist.object"


def dump_model(pipeline: Pipeline, layout: dict[str, Any]) -> bytes:
    """Return the content of a model file. `layout` describes a raw sample, and is loaded as `layout_`."""
    encoder = _Encoder()
    header = {
        "format": FORMAT,
        "layout": encoder.encode(layout),
        "steps": [[name, encoder.encode(step)] for name, step in pipeline.steps],
    }
    buffer = io.BytesIO()
    header_bytes = np.frombuffer(json.dumps(header).encode(), np.uint8)
    np.savez(buffer, allow_pickle=False, header=header_bytes, **encoder.arrays)
    return buffer.getvalue()


def load_model(path: Path | str, trust: bool = False) -> ModelPipeline:
    """Load a model file of this or any earlier release.

    Parameters
    ----------
    path : Path or str
        The `model.npz` file.
    trust : bool, default=False
        Whether to load steps that are not part of lcrc-dist. Constructing them can run code that the file
        specifies.

    Returns
    -------
    ModelPipeline
        A fitted scikit-learn Pipeline, which takes raw samples as rows and predicts the original labels. Its
        attribute `layout_` describes a raw sample.

    Raises
    ------
    InputError
        If the file is unreadable, corrupt or from a newer release, or if it needs `trust`.
    """
    from lcrc_dist.model_pipeline import ModelPipeline

    with _open_model(path, trust) as (header, decoder):
        pipeline = ModelPipeline([(name, decoder.decode(step)) for name, step in header["steps"]])
        pipeline.layout_ = decoder.decode(header["layout"])
    return pipeline


def read_layout(path: Path | str) -> dict[str, Any]:
    """Return a model's `layout_`, without constructing the model or importing scikit-learn."""
    with _open_model(path, trust=False) as (header, decoder):
        return decoder.decode(header["layout"])


def read_embedded_modules(path: Path | str) -> set[str]:
    """Return the top-level modules that the skops types and optional steps need, without importing them."""
    modules: set[str] = set()

    def collect_module(node: dict[str, Any]) -> dict[str, Any]:
        match node:
            case {"skops": [str(), str(name)]}:
                with zipfile.ZipFile(io.BytesIO(archive[name].tobytes())) as embedded:
                    json.loads(embedded.read("schema.json"), object_hook=collect_module)
            case {"instance": ["image_embedder", *_]}:
                from lcrc_dist.features.embedding_models import REQUIRED_MODULES

                modules.update(REQUIRED_MODULES)
            case {"__module__": str(module)}:
                modules.add(module.partition(".")[0])
        return node

    with np.load(path) as archive:
        json.loads(archive["header"].tobytes(), object_hook=collect_module)
    return modules


@contextmanager
def _open_model(path: Path | str, trust: bool) -> Iterator[tuple[dict[str, Any], _Decoder]]:
    try:
        with Path(path).open("rb") as file, np.lib.npyio.NpzFile(file) as archive:
            header = json.loads(archive["header"].tobytes())
            if header["format"] > FORMAT:
                raise InputError(
                    f"{path} has format {header['format']}, from a newer release: upgrade lcrc-dist"
                )
            decoder = _Decoder(archive, header["format"], trust)
            yield header, decoder
    except InputError:
        raise
    except UnknownStateError as error:
        raise InputError(
            f"{path} has the unknown {error}. If a newer release wrote it, upgrade lcrc-dist"
        ) from None
    except OSError as error:
        raise InputError(f"cannot read {path}: {error.strerror}") from None
    except MemoryError:
        raise InputError(f"cannot load {path}: it needs more memory than is available") from None
    except Exception as error:  # a corrupt file raises any error of zipfile, NumPy, json or skops
        raise InputError(f"{path} is not a saved model, or is corrupt ({format_error(error)})") from None
    if untrusted_types := ", ".join(map(repr, sorted(decoder.untrusted_types))):
        raise InputError(
            f"{path} contains types that are not part of lcrc-dist: {untrusted_types}. "
            "Loading them can run code; if you trust the file, pass --trust (in Python, trust=True)"
        )


class _NameChecker(pickle.Pickler):
    """Visits an object's state. skops stores a function or a class by its name, which must identify it."""

    def check(self, value: Any) -> None:
        with suppress(pickle.PicklingError, TypeError):  # skops decides what else it can store
            self.dump(value)

    def reducer_override(self, value: Any) -> Any:
        is_method = isinstance(value, FunctionType) and "." in value.__qualname__
        if is_method or (isinstance(value, FunctionType | type) and "<" in value.__qualname__):
            raise InputError(f"{value.__qualname__} must be defined at the top level of a module")
        return NotImplemented


class _Encoder:
    """Converts values to JSON, and collects their arrays."""

    def __init__(self) -> None:
        self.arrays: dict[str, np.ndarray] = {}

    def encode(self, value: Any) -> Any:
        cls = type(value)
        if value is None or cls in (bool, int, float, str):
            return value
        if cls in (list, tuple):
            return {"list" if cls is list else "tuple": [self.encode(item) for item in value]}
        if cls is dict:
            if all(isinstance(key, str) for key in value):
                return {"dict": self._encode_values(value)}
            return {"pairs": [[self.encode(key), self.encode(item)] for key, item in value.items()]}
        if isinstance(value, np.generic):
            return {"scalar": self._store_array(np.asarray(value))}
        if isinstance(value, np.ndarray):
            if value.dtype == object:
                return {"objects": [value.shape, [self.encode(item) for item in value.flat]]}
            return {"array": self._store_array(value)}
        if tag := get_type_tag(value):
            _, params, state = export_object(tag, value)
            return {"instance": [tag, self._encode_values(params), self._encode_values(state)]}
        from scipy.sparse import csr_array

        if cls is csr_array:
            return {"csr": [value.shape, *map(self._store_array, (value.data, value.indices, value.indptr))]}
        return self._encode_with_skops(value)

    def _encode_values(self, items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self.encode(item) for key, item in items.items()}

    def _store_array(self, array: np.ndarray) -> str:
        name = str(len(self.arrays))
        # Keep the memory order of a view, since it determines the rounding of matrix products.
        self.arrays[name] = array if array.flags.forc else array.copy(order="K")
        return name

    def _encode_with_skops(self, value: Any) -> Any:
        from skops.io import dumps

        def insert_placeholder(item: Any) -> Any:
            # skops would store our module and attribute names.
            return {_PLACEHOLDER_KEY: json.dumps(self.encode(item))} if get_type_tag(item) else item

        _NameChecker(io.BytesIO(), 5, buffer_callback=lambda _: None).check(value)
        content = dumps(replace_nested(value, insert_placeholder))
        type_name = f"{type(value).__module__}.{type(value).__qualname__}"
        return {"skops": [type_name, self._store_array(np.frombuffer(content, np.uint8))]}


class _Decoder:
    """The inverse of `_Encoder`. Without `trust`, it skips skops archives and records their types."""

    def __init__(self, arrays: Mapping[str, np.ndarray], format_version: int, trust: bool) -> None:
        self._arrays, self._format_version, self._trust = arrays, format_version, trust
        self.untrusted_types: set[str] = set()

    def decode(self, node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case {"list": items}:
                return [self.decode(item) for item in items]
            case {"tuple": items}:
                return tuple(self.decode(item) for item in items)
            case {"dict": items}:
                return self._decode_values(items)
            case {"pairs": pairs}:
                return {self.decode(key): self.decode(item) for key, item in pairs}
            case {"scalar": name}:
                return self._arrays[name][()]
            case {"array": name}:
                return self._arrays[name]
            case {"objects": [shape, items]}:
                return np.fromiter(map(self.decode, items), object).reshape(shape)
            case {"csr": [shape, *names]}:
                from scipy.sparse import csr_array

                matrix = csr_array(tuple(self._arrays[name] for name in names), shape=tuple(shape))
                matrix.check_format()  # SciPy's products do not check that indices are in bounds
                return matrix
            case {"instance": [tag, params, state]}:
                return restore_object(tag, self._decode_values(params), self._decode_values(state))
            case {"ours": [class_name, params, attributes]} if self._format_version == 1:
                return migrate_object(
                    class_name, self._decode_values(params), self._decode_values(attributes)
                )
            case {"skops": [type_name, name]}:
                return self._decode_with_skops(type_name, self._arrays[name].tobytes())
        raise UnknownStateError(f"value {node!r:.60}")

    def _decode_values(self, items: Mapping[str, Any]) -> dict[str, Any]:
        return {key: self.decode(item) for key, item in items.items()}

    def _decode_with_skops(self, type_name: str, content: bytes) -> Any:
        from skops.io import get_untrusted_types, loads

        if self._format_version == 1:
            content = migrate_skops_archive(content)
        nested_types = get_untrusted_types(data=content)
        if not self._trust:
            self.untrusted_types.add(type_name)
            self.untrusted_types.update(name for name in nested_types if not name.startswith("lcrc_dist."))
            return None
        try:
            value = loads(content, trusted=nested_types)
        except (ImportError, AttributeError) as error:
            hint = "Is it on PYTHONPATH?"
            if any(name.startswith("__main__.") for name in nested_types):
                hint = "A script defined it: load the model there, or move it to a module and fit again"
            raise InputError(f"cannot import the model's {type_name!r}: {error}. {hint}") from None
        if self._format_version == 1:
            return migrate_legacy_records(value)
        return replace_nested(value, self._resolve_placeholder)

    def _resolve_placeholder(self, value: Any) -> Any:
        if isinstance(value, dict) and _PLACEHOLDER_KEY in value:
            return self.decode(json.loads(value[_PLACEHOLDER_KEY]))
        return value
