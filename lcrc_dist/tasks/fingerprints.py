"""Fingerprints of users' code. They ignore comments, formatting and docstrings, and installed libraries."""

import ast
import hashlib
import inspect
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator
from contextlib import suppress
from functools import partial
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

PROJECT_PACKAGES = frozenset({"lcrc_dist", "sweeps", "tracking"})


def find_local_module(name: str) -> ModuleSpec | None:
    """Locate a module without importing it. Returns None if it is missing, installed or part of lcrc-dist."""
    top_level, *children = name.split(".")
    if not top_level.isidentifier() or top_level in {"__main__", *PROJECT_PACKAGES, *sys.stdlib_module_names}:
        return None
    spec = PathFinder.find_spec(top_level)
    if spec is None:
        with suppress(ValueError, ImportError):  # an editable install has its own finder
            spec = find_spec(top_level)
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    library_roots = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    if not location or any(Path(location).is_relative_to(root) for root in library_roots):
        return None
    for child in children:
        search_path = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(child, search_path)
    return spec


def fingerprint_modules(names: Iterable[str]) -> dict[str, str]:
    """Fingerprint the local modules among `names`, and those that they import, also inside functions."""
    fingerprints: dict[str, str] = {}
    pending, visited = list(names), set()
    while pending:
        name = pending.pop()
        if name in visited:
            continue
        visited.add(name)
        if not (spec := find_local_module(name)):
            continue
        pending.append(name.rpartition(".")[0])
        if not spec.has_location or spec.origin is None:  # a namespace package
            continue
        content = Path(spec.origin).read_bytes()
        with suppress(SyntaxError, ValueError):  # an extension module, or an error that the import reports
            tree = ast.parse(content)
            package = name if spec.submodule_search_locations else name.rpartition(".")[0]
            pending += _find_imports(tree, package)
            content = ast.unparse(_remove_docstrings(tree)).encode()
        fingerprints[name] = _hash_bytes(content)
    return dict(sorted(fingerprints.items()))


def list_imported_packages(module_names: Iterable[str]) -> set[str]:
    """Return the top-level names that these local modules import."""
    names: set[str] = set()
    for spec in filter(None, map(find_local_module, module_names)):
        with suppress(SyntaxError, ValueError):
            tree = ast.parse(Path(spec.origin).read_bytes() if spec.origin else "")
            names.update(name.partition(".")[0] for name in _find_imports(tree, ""))
    return names


def fingerprint_main_object(key: str, value: Any) -> dict[str, str]:
    """Fingerprint a class or function of a script or notebook under `key`, and the modules that it uses.

    Its source may be unavailable or edited since it ran, so this reads its bytecode and global variables.
    """
    module_names: set[str] = set()
    description = "\n".join(_describe_object(value, module_names, {}))
    return {key: _hash_bytes(description.encode()), **fingerprint_modules(module_names)}


def fingerprint_value(value: Any) -> str:
    """Fingerprint data or an object, which may hold lambdas and classes of a script or notebook."""
    return _hash_bytes("\n".join(_describe_object(value, set(), {})).encode())


def _hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _find_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            with suppress(ImportError):
                parent = resolve_name("." * node.level + (node.module or ""), package)
                yield from (parent, *(f"{parent}.{alias.name}" for alias in node.names))


def _remove_docstrings(tree: ast.AST) -> ast.AST:
    for node in ast.walk(tree):
        is_scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
        if is_scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
            del node.body[0]  # type: ignore[attr-defined]
    return tree


def _describe_object(value: Any, module_names: set[str], visited: dict[int, Any]) -> Iterator[str]:
    def describe_all(values: Iterable[Any]) -> Iterator[str]:
        for each in values:
            yield from _describe_object(each, module_names, visited)

    if value is None or isinstance(value, str | bytes | int | float | complex | Path):
        yield repr(value)
        return
    if isinstance(value, set | frozenset):
        yield from sorted("".join(_describe_object(each, module_names, dict(visited))) for each in value)
        return
    if isinstance(value, tuple):
        yield from describe_all(value)
        return
    if id(value) in visited:
        return
    visited[id(value)] = value  # the reference prevents the reuse of its id
    if isinstance(value, ModuleType):
        module_names.add(value.__name__)
    elif isinstance(value, CodeType):
        yield f"{value.co_code.hex()} {value.co_names}"
        yield from describe_all(value.co_consts[bool(value.co_flags & inspect.CO_HAS_DOCSTRING) :])
    elif isinstance(value, list | dict):
        yield from describe_all(value.items() if isinstance(value, dict) else value)
    elif isinstance(value, property | staticmethod | classmethod):
        yield from describe_all([value.fget if isinstance(value, property) else value.__func__])
    elif isinstance(value, FunctionType) and value.__globals__.get("__name__") == "__main__":
        names = sorted(set(_find_global_names(value.__code__)))
        module_names.update(name for name in names if name not in value.__globals__)  # imports in its body
        cells = [cell.cell_contents for cell in value.__closure__ or ()]
        yield from describe_all([value.__code__, value.__defaults__, value.__kwdefaults__, *cells])
        yield from describe_all(value.__globals__.get(name) for name in names)
    elif isinstance(value, type) and value.__module__ == "__main__":
        for name, member in sorted(vars(value).items()):
            # Python and scikit-learn add members of their own, some of them on first use.
            if not name.startswith(("__", "_abc_", "_sklearn")) or isinstance(member, FunctionType):
                yield from describe_all([name, member])
        yield from describe_all(value.__bases__)
    elif hasattr(value, "__wrapped__") and not isinstance(value, type):
        yield from describe_all([value.__wrapped__])
    elif isinstance(value, type | FunctionType):
        module_names.add(value.__module__)
        yield f"{value.__module__}.{value.__qualname__}"
        if isinstance(value, FunctionType) and "<" in value.__qualname__:  # a lambda's name is not unique
            yield from describe_all(
                [value.__code__, *(cell.cell_contents for cell in value.__closure__ or ())]
            )
    elif hasattr(value, "get_params") or type(value).__module__.startswith("sklearn.metrics"):
        # An estimator or a scorer, whose arguments may be code.
        arguments = value.get_params(deep=False) if hasattr(value, "get_params") else vars(value)
        yield from describe_all([type(value), arguments])
    elif isinstance(value, partial):
        yield from describe_all([value.func, value.args, value.keywords])
    else:
        yield from describe_all([type(value)])
        with suppress(Exception):  # such as an open file, which has no content to compare
            from joblib import hash as hash_object

            yield str(hash_object(value))


def _find_global_names(code: CodeType) -> Iterator[str]:
    import dis

    for instruction in dis.get_instructions(code):
        if instruction.opname in ("LOAD_GLOBAL", "LOAD_NAME", "IMPORT_NAME"):
            yield instruction.argval
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _find_global_names(constant)
