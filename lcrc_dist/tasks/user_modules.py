"""Finding users' own modules, so that workers can import the same code as the driver."""

import importlib
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from importlib.util import cache_from_source
from pathlib import Path
from typing import Any

import psutil

from lcrc_dist.errors import InputError
from lcrc_dist.tasks.fingerprints import (
    PROJECT_PACKAGES,
    find_local_module,
    fingerprint_main_object,
    fingerprint_modules,
    list_imported_packages,
)
from lcrc_dist.tasks.registry import ComponentSpec

# The fingerprint that each user module had when a sweep in this process last used it.
_imported_fingerprints: dict[str, str] = {}


@dataclass(frozen=True)
class UserModules:
    modules: tuple[str, ...] = ()  # to import
    paths: tuple[Path, ...] = ()  # the top-level files and packages that they need and that are not installed
    from_main: dict[str, Any] = field(default_factory=dict)  # objects of the calling script or notebook
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)  # by import path, then by module

    @property
    def directories(self) -> list[str]:
        return list(dict.fromkeys(str(path.parent) for path in self.paths))


@contextmanager
def import_user_modules(import_paths: Iterable[str], base_directory: Path) -> Iterator[UserModules]:
    """Import the current source of `import_paths`. `base_directory` is on `sys.path` inside the context."""
    targets = list(dict.fromkeys(import_paths))
    is_added = bool(targets) and str(base_directory) not in sys.path
    if is_added:
        sys.path.append(str(base_directory))  # last, so that a user's file cannot shadow a library
    try:
        importlib.invalidate_caches()
        yield _load_targets(targets, base_directory)
    finally:
        if is_added and str(base_directory) in sys.path:
            sys.path.remove(str(base_directory))


def describe_live_objects(key: str, value: Any, others: Iterable[Any]) -> UserModules:
    """Fingerprint `value` under `key`, and find the local modules that it and `others` come from."""
    module_fingerprints = fingerprint_main_object(key, list(others))
    fingerprints = module_fingerprints | fingerprint_main_object(key, value)
    return UserModules(paths=_find_top_level_paths(fingerprints), fingerprints={key: fingerprints})


def _find_top_level_paths(module_names: Iterable[str]) -> tuple[Path, ...]:
    specs = filter(None, map(find_local_module, sorted({name.partition(".")[0] for name in module_names})))
    return tuple(
        Path(next(iter(spec.submodule_search_locations or ()), spec.origin or "")).absolute()
        for spec in specs
    )


def _load_targets(targets: list[str], base_directory: Path) -> UserModules:
    module_names = {target: target.partition(":")[0] for target in targets}
    fingerprints = {target: fingerprint_modules([name]) for target, name in module_names.items()}
    local_modules = {name for closure in fingerprints.values() for name in closure}
    for name in {name.partition(".")[0] for name in module_names.values()} | list_imported_packages(
        local_modules
    ):
        _reject_shadowed_module(name, base_directory)
    _unload_stale_modules(fingerprints.values())
    loaded = {target: ComponentSpec(target).load() for target in targets}
    from_main = {target: loaded[target] for target, name in module_names.items() if name == "__main__"}
    fingerprints |= {target: fingerprint_main_object(target, value) for target, value in from_main.items()}
    return UserModules(
        modules=tuple(name for name in module_names.values() if name != "__main__"),
        paths=_find_top_level_paths(name for each in fingerprints.values() for name in each),
        from_main={target.partition(":")[2]: value for target, value in from_main.items()},
        fingerprints=fingerprints,
    )


def _reject_shadowed_module(name: str, base_directory: Path) -> None:
    for path in (base_directory / f"{name}.py", base_directory / name / "__init__.py"):
        is_ours = path.resolve().is_relative_to(Path(__file__).resolve().parents[2] / name)
        if name in PROJECT_PACKAGES and path.exists() and not is_ours:
            raise InputError(f"{path} has the same name as lcrc-dist's package {name!r}: rename it")


def _unload_stale_modules(closures: Iterable[dict[str, str]]) -> None:
    """A long-lived process, such as a notebook, may have imported a module before it was edited."""
    for closure in closures:
        if any(_is_stale(name, fingerprint) for name, fingerprint in closure.items()):
            for name in closure:  # importers of a stale module hold references to its objects
                if origin := getattr(sys.modules.pop(name, None), "__file__", None):
                    # Bytecode is validated by size and whole seconds, which a quick edit may not change.
                    Path(cache_from_source(origin)).unlink(missing_ok=True)
        _imported_fingerprints.update(closure)


def _is_stale(name: str, fingerprint: str) -> bool:
    origin = getattr(sys.modules.get(name), "__file__", None)
    spec = find_local_module(name)
    if origin is None or spec is None:
        return False
    if origin != spec.origin:  # a module of the same name from another sweep's directory
        return True
    if name in _imported_fingerprints:
        return _imported_fingerprints[name] != fingerprint
    return Path(origin).stat().st_mtime > psutil.Process().create_time()
