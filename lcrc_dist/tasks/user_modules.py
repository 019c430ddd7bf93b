"""Importing and fingerprinting users' code, so that every process of a run has the same version of it."""

import functools
import importlib
import pickle
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, nullcontext, suppress
from dataclasses import dataclass, field
from importlib.machinery import ModuleSpec
from pathlib import Path
from typing import Any

import cloudpickle
import psutil

from lcrc_dist.errors import InputError
from lcrc_dist.tasks.registry import ComponentSpec
from lcrc_dist.tasks.source_snapshot import (
    PROJECT_PACKAGES,
    ModuleSource,
    SourceSnapshot,
    find_local_module,
    parse_module,
)

# The users' modules that jobs in this process imported by computed names, so that no snapshot has them.
_dynamic_imports: dict[str, ModuleSpec] = {}


@dataclass(frozen=True)
class UserModules:
    modules: tuple[str, ...] = ()  # to import
    snapshot: SourceSnapshot = field(default_factory=SourceSnapshot)
    from_main: dict[str, Any] = field(default_factory=dict)  # objects of the calling script or notebook
    fingerprints: dict[str, dict[str, str]] = field(default_factory=dict)  # by import path, then by module
    live_modules: tuple[
        str, ...
    ] = ()  # of objects that the caller passed; their files may have changed since

    @property
    def paths(self) -> tuple[Path, ...]:
        """The top-level files and packages of the modules that are not installed."""
        paths = set()
        for name, source in self.snapshot.sources.items():
            path = Path(source.origin).absolute()
            paths.add([path, *path.parents][name.count(".") + (path.stem == "__init__")])
        return tuple(sorted(paths))

    @property
    def directories(self) -> list[str]:
        return list(dict.fromkeys(str(path.parent) for path in self.paths))

    def merge_fingerprints(self, keys: Iterable[str]) -> dict[str, str]:
        return {name: each for key in keys for name, each in self.fingerprints.get(key, {}).items()}

    def pickle_task(self, task: Any) -> list[bytes | memoryview]:
        """Return the pickle of `task` and `from_main`, then its arrays, which are not copied."""
        registered = cloudpickle.list_registry_pickle_by_value()
        modules = [sys.modules[name] for name in self.live_modules if name in sys.modules.keys() - registered]
        try:
            for module in modules:
                cloudpickle.register_pickle_by_value(module)
            with suppress(pickle.PicklingError, TypeError):  # such as a lock among a module's variables
                return _pickle_with_buffers((task, self.from_main))
        finally:
            for module in modules:
                cloudpickle.unregister_pickle_by_value(module)
        try:
            return _pickle_with_buffers((task, self.from_main))
        except (pickle.PicklingError, TypeError) as error:
            raise InputError(f"cannot send the task to Ray's workers: {error}") from None


@contextmanager
def import_user_modules(
    import_paths: Iterable[str], base_directory: Path, optional_paths: Iterable[str] = ()
) -> Iterator[UserModules]:
    """Import the current source of `import_paths`, and of those `optional_paths` that can be imported.

    `base_directory` is on `sys.path` inside the context.
    """
    targets, snapshot = (
        dict.fromkeys(optional_paths, False) | dict.fromkeys(import_paths, True),
        SourceSnapshot(),
    )
    # Last, so that a user's file cannot shadow a library. Each of overlapping sweeps has its own entry.
    sys.path.extend([str(base_directory)] if targets else [])
    importlib.invalidate_caches()
    previous_names = sys.modules.keys() - _dynamic_imports.keys()
    sys.meta_path.insert(0, snapshot)
    try:
        yield _load_targets(targets, snapshot, base_directory)
    finally:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not snapshot]
        _record_dynamic_imports(
            sys.modules.keys() - previous_names - snapshot.sources.keys() if targets else ()
        )
        if targets and str(base_directory) in sys.path:
            del sys.path[-1 - sys.path[::-1].index(str(base_directory))]


def describe_live_objects(values: Mapping[str, Any]) -> UserModules:
    """Fingerprint each of `values` under its key, with the modules that it uses."""
    snapshot = SourceSnapshot()
    fingerprints = _fingerprint_objects(values, snapshot)
    return UserModules(snapshot=snapshot, fingerprints=fingerprints, live_modules=tuple(snapshot.sources))


def _fingerprint_objects(values: Mapping[str, Any], snapshot: SourceSnapshot) -> dict[str, dict[str, str]]:
    fingerprints = {}
    for key, value in values.items():
        from lcrc_dist.tasks.fingerprints import fingerprint_object

        fingerprint, module_names, variables = fingerprint_object(value)
        # The object's fingerprint covers its variables. Theirs let a message name the cause.
        fingerprints[key] = {
            f"the variable {name}": fingerprint_object(variables[name])[0] for name in variables
        }
        fingerprints[key] |= {key: fingerprint, **snapshot.add_modules(module_names)}
    return fingerprints


def _load_targets(targets: dict[str, bool], snapshot: SourceSnapshot, base_directory: Path) -> UserModules:
    """`targets` tells for each import path whether it is required."""
    module_names = {target: target.partition(":")[0] for target in targets}
    closures = [
        snapshot.add_modules([name]).keys() & snapshot.sources.keys() for name in module_names.values()
    ]
    imports = (name for source in snapshot.sources.values() for name in parse_module(source.content, "")[1])
    for name in PROJECT_PACKAGES & {name.partition(".")[0] for name in (*module_names.values(), *imports)}:
        _reject_shadowed_package(name, base_directory)
    _unload_stale_modules(closures, snapshot)
    loaded = {}
    for target, is_required in targets.items():
        with nullcontext() if is_required else suppress(InputError):
            loaded[target] = ComponentSpec(target).load()
    module_names = {target: module_names[target] for target in loaded}
    from_main = {target: loaded[target] for target, name in module_names.items() if name == "__main__"}
    live_fingerprints = _fingerprint_objects(from_main, snapshot)
    return UserModules(
        modules=tuple(name for name in module_names.values() if name != "__main__"),
        snapshot=snapshot,
        from_main={target.partition(":")[2]: value for target, value in from_main.items()},
        # Again, since importing a module can extend `sys.path`, or import others by computed names.
        fingerprints={target: snapshot.add_modules([name]) for target, name in module_names.items()}
        | live_fingerprints,
        live_modules=tuple(
            snapshot.sources.keys() & {name for each in live_fingerprints.values() for name in each}
        ),
    )


def _pickle_with_buffers(value: Any) -> list[bytes | memoryview]:
    buffers: list[pickle.PickleBuffer] = []
    content = cloudpickle.dumps(value, buffer_callback=buffers.append)
    return [content, *(buffer.raw() for buffer in buffers)]


def _reject_shadowed_package(name: str, base_directory: Path) -> None:
    for path in (base_directory / f"{name}.py", base_directory / name / "__init__.py"):
        if path.exists() and not path.resolve().is_relative_to(Path(__file__).resolve().parents[2] / name):
            raise InputError(f"{path} has the same name as lcrc-dist's package {name!r}: rename it")


def _record_dynamic_imports(names: Iterable[str]) -> None:
    is_local = functools.cache(find_local_module)
    for name in names:
        spec = getattr(sys.modules.get(name), "__dict__", {}).get("__spec__")
        if spec and spec.has_location and is_local(name.partition(".")[0]):
            _dynamic_imports[name] = spec


def _unload_stale_modules(closures: list[set[str]], snapshot: SourceSnapshot) -> None:
    """A long-lived process, such as a notebook, may have imported a module before it was edited."""
    for name, spec in list(_dynamic_imports.items()):
        if getattr(sys.modules.get(name), "__spec__", None) is spec and _is_stale(name, None):
            _unload_module(name)
    for closure in [
        each for each in closures if any(_is_stale(name, snapshot.sources[name]) for name in each)
    ]:
        for name in closure:  # importers of a stale module hold references to its objects
            _unload_module(name)


def _unload_module(name: str) -> None:
    if cached := getattr(sys.modules.pop(name, None), "__cached__", None):
        # Bytecode is validated by size and whole seconds, which a quick edit may not change.
        Path(cached).unlink(missing_ok=True)


def _is_stale(name: str, source: ModuleSource | None) -> bool:
    if (spec := getattr(sys.modules.get(name), "__spec__", None)) is None or not spec.has_location:
        return False
    if source and isinstance(spec.loader, ModuleSource):
        return spec.loader != source
    if source and spec.origin != source.origin:  # a module of the same name from another sweep's directory
        return True
    path = Path(spec.origin)
    return not path.exists() or path.stat().st_ctime > psutil.Process().create_time()
