"""A saved pipeline as the files of an MLflow model.

Models differ only in their data file, so `mlflow.pyfunc.save_model` creates one template, which is cached.
The signature has no input schema: MLflow would enforce it, and reject input that the pipeline accepts.
"""

import platform
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from importlib.metadata import packages_distributions, requires, version
from importlib.util import find_spec
from pathlib import Path

from packaging.requirements import Requirement

import lcrc_dist
from lcrc_dist.saved_model import read_embedded_modules
from tracking.mlflow_export.entities import Files, compute_digest
from tracking.mlflow_export.user_cache import create_zip, get_cached_files

MODEL_DATA_PATH = "data/model.npz"
CODE_ARCHIVE_PREFIX = "code/lcrc_dist-"  # followed by a digest of the content
FORMAT_1_CODE_FILE = "code.zip"

_LOADER_PATH = Path(__file__).with_name("lcrc_model_loader_2.py")
_SEARCH_DISTRIBUTIONS = {"ray", "optuna"}  # large, and never imported by a prediction
_DECLARED_MODULES = {"lcrc_dist", "numpy", "pandas", "scipy", "sklearn"}  # saves the slow lookup


def build_model_files(model_path: Path) -> Files:
    requirements = _find_extra_requirements(read_embedded_modules(model_path))
    return {**get_model_template(requirements), MODEL_DATA_PATH: model_path}


@cache
def get_model_template(extra_requirements: tuple[str, ...]) -> dict[str, bytes]:
    package = Path(lcrc_dist.__file__).parent
    paths = sorted([*package.rglob("*.py"), *package.rglob("*.pyi")])
    sources = {path.relative_to(package.parent).as_posix(): path.read_bytes() for path in paths}
    declared = map(Requirement, requires("lcrc-dist") or ())
    names = {each.name for each in declared if not each.marker} - _SEARCH_DISTRIBUTIONS
    requirements = sorted({*map(_pin_requirement, names), *extra_requirements})
    environment = repr((platform.python_version(), requirements, list(sources))).encode()
    own_sources = [_LOADER_PATH.read_bytes(), Path(__file__).read_bytes()]
    digest = compute_digest(b"\0".join([environment, *own_sources, *sources.values()]))
    return get_cached_files(f"model-{digest}", lambda: _save_template(create_zip(sources), requirements))


def _save_template(code_archive: bytes, requirements: list[str]) -> dict[str, bytes]:
    import mlflow.pyfunc
    from mlflow.models import Model, ModelSignature
    from mlflow.types import ParamSchema, ParamSpec

    description = Model(
        model_uuid=None,
        signature=ModelSignature(params=ParamSchema([ParamSpec("predict_method", "string", "predict")])),
    )
    description.utc_time_created = None  # type: ignore[assignment]  # it would be the template's
    with tempfile.TemporaryDirectory(prefix="lcrc-") as directory:
        data_path = Path(directory, Path(MODEL_DATA_PATH).name)
        data_path.touch()
        code_path = Path(directory, Path(f"{CODE_ARCHIVE_PREFIX}{compute_digest(code_archive)}.zip").name)
        code_path.write_bytes(code_archive)
        template = Path(directory, "template")
        mlflow.pyfunc.save_model(
            str(template),
            loader_module=_LOADER_PATH.stem,
            data_path=str(data_path),
            code_paths=[str(_LOADER_PATH), str(code_path)],
            mlflow_model=description,
            pip_requirements=requirements,
            model_config={"trust": False},
        )
        paths = sorted(path for path in template.rglob("*") if path.is_file())
        return {path.relative_to(template).as_posix(): path.read_bytes() for path in paths}


def _find_extra_requirements(modules: Iterable[str]) -> tuple[str, ...]:
    """Return the installed distributions that provide `modules`. A user's own module has none."""
    candidates = set(modules) - _DECLARED_MODULES - sys.stdlib_module_names - {"__main__"}
    installed = [module for module in candidates if module.isidentifier() and find_spec(module)]
    names = {name for module in installed for name in _map_modules_to_distributions().get(module, ())}
    return tuple(sorted(map(_pin_requirement, names)))


_map_modules_to_distributions = cache(packages_distributions)


def _pin_requirement(distribution: str) -> str:
    return f"{distribution}=={version(distribution).partition('+')[0]}"  # no index has local versions
