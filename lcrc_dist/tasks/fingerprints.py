"""Fingerprints of objects in memory: their state, and the loaded code of their classes and functions."""

import dis
import pickle
import sys
import uuid
from collections.abc import Iterator
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import cloudpickle
import joblib
from joblib.hashing import NumpyHasher

from lcrc_dist.errors import format_error
from lcrc_dist.tasks.source_snapshot import find_local_module, hash_bytes

_DESCRIPTOR_TYPES = (property, staticmethod, classmethod, cached_property)


def fingerprint_object(value: Any) -> tuple[str, set[str], dict[str, Any]]:
    """Return the fingerprint of `value`, the modules that it uses, and the script's variables that it reads.

    If it cannot be pickled, the fingerprint is unique, so that it counts as changed.
    """
    hasher = _CodeHasher()
    try:
        fingerprint = hasher.hash(value)[:16]
    except Exception as error:  # a user's __reduce__ can raise any exception
        fingerprint = f"unknown {uuid.uuid4().hex[:8]}, after {format_error(error)}"
    return fingerprint, hasher.module_names - {"cloudpickle.cloudpickle", "joblib.hashing"}, hasher.variables


def name_object(value: Any) -> str:
    """Return a hash that only names `value`, since it ignores nesting, code and fitted state.

    Sweep directories store it, so its definition must not change.
    """
    return hash_bytes("\n".join(_list_name_parts(value, {})).encode())


def _list_name_parts(value: Any, visited: dict[int, Any]) -> Iterator[str]:
    children: Any = ()
    if value is None or isinstance(value, str | bytes | int | float | complex | Path):
        yield repr(value)
    elif isinstance(value, tuple):
        children = value
    elif id(value) not in visited:
        visited[id(value)] = value  # the reference prevents the reuse of its id
        if isinstance(value, list | dict):
            children = value.items() if isinstance(value, dict) else value
        elif isinstance(value, type | FunctionType):
            is_unnamed = value.__module__ == "__main__" or "<" in value.__qualname__
            yield fingerprint_object(value)[0] if is_unnamed else f"{value.__module__}.{value.__qualname__}"
        elif hasattr(value, "get_params"):
            children = type(value), value.get_params(deep=False)
        else:
            yield from _list_name_parts(type(value), visited)
            yield joblib.hash(value) if hasattr(value, "shape") else fingerprint_object(value)[0]
    for child in children:
        yield from _list_name_parts(child, visited)


class _CodeHasher(NumpyHasher):
    """Hashes a pickle in which users' classes and functions are stored by value, without line numbers.

    The variables of a script or notebook count, if its code reads them. Those of a module do not, since they
    may be caches or counters; the module's file is fingerprinted instead.
    """

    dispatch_table = cloudpickle.Pickler.dispatch_table

    def __init__(self) -> None:
        super().__init__("sha1")
        self.module_names: set[str] = set()
        self.variables: dict[str, Any] = {}
        self._is_local = cache(lambda name: find_local_module(name) is not None)

    def save(self, value: Any) -> None:
        try:
            super().save(value)
        except TypeError as error:  # joblib would take it for unsortable keys, and skip the value
            raise pickle.PicklingError(str(error)) from None

    def reducer_override(self, value: Any) -> Any:
        # The third element is pickled after `value` is memoized, so it may refer to `value`.
        if isinstance(value, ModuleType):
            self.module_names.add(value.__name__)
            return str, (value.__name__,)
        if isinstance(value, CodeType):
            operations = [(each.opname, each.argval) for each in dis.get_instructions(value)]
            counts = value.co_argcount, value.co_kwonlyargcount
            return str, (operations, value.co_exceptiontable, value.co_varnames, counts)
        # scikit-learn keeps an address in a vectorizer, and counts the queries of a tree.
        if not isinstance(value, type) and "_stop_words_id" in getattr(value, "__dict__", ()):
            return type(value), (), vars(value) | {"_stop_words_id": None}
        if type(value).__name__ in ("KDTree", "BallTree") and hasattr(value, "get_arrays"):
            return type(value), (), value.get_arrays()
        if isinstance(value, frozenset):
            return str, (set(value),)
        if isinstance(value, FunctionType) and self._is_by_value(value, value.__globals__.get("__name__")):
            parts = value.__code__, value.__defaults__, value.__kwdefaults__, value.__closure__
            return str, (), (*parts, vars(value), self._collect_globals(value))
        if isinstance(value, type):
            if not self._is_by_value(value, value.__module__):
                return NotImplemented
            # Python and scikit-learn add members of their own, some of them on first use.
            members = {
                name: member
                for name, member in vars(value).items()
                if not name.startswith(("__annotate", "_abc_", "_sklearn"))
                and (_is_code(member) or not (name.startswith("__") or self._is_local(value.__module__)))
            }
            return str, (value.__qualname__,), (value.__bases__, members)
        if callable(value) and not isinstance(value, FunctionType) and _is_wrapper(value):
            return str, (type(value).__qualname__,), (value.__wrapped__,)
        return NotImplemented

    def _is_by_value(self, value: type | FunctionType, module_name: str | None) -> bool:
        self.module_names.add(str(module_name))
        named: Any = sys.modules.get(value.__module__)
        for name in value.__qualname__.split("."):
            named = getattr(named, name, None)
        # A library's decorator returns a function with the library's globals, and the user's module name.
        owners = str(module_name), str(value.__module__)
        return named is not value or any(name == "__main__" or self._is_local(name) for name in owners)

    def _collect_globals(self, function: FunctionType) -> dict[str, Any]:
        """Return the globals that `function` reads, and what it reads of users' modules among them."""
        instructions = list(_iterate_instructions(function.__code__))
        self.module_names.update(each.argval for each in instructions if each.opname == "IMPORT_NAME")
        module_name = str(function.__globals__.get("__name__"))
        is_script = module_name == "__main__" or module_name not in sys.modules
        if not (is_script or self._is_local(module_name)):
            return {}
        names = {each.argval for each in instructions if each.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
        scope = function.__globals__
        values = {name: scope[name] for name in names & scope.keys() if _is_code(scope[name])}
        for name in names & scope.keys() - values.keys() if is_script else ():
            values[name] = self.variables[name] = _make_path_relative(scope[name], scope.get("__file__"))
        attribute_names = {each.argval for each in instructions if each.opname == "LOAD_ATTR"}
        pending = list(values.values())
        while pending:
            if isinstance(module := pending.pop(), ModuleType) and self._is_local(module.__name__):
                for name in attribute_names & vars(module).keys():
                    if (key := f"{module.__name__}.{name}") not in values and _is_code(vars(module)[name]):
                        values[key] = vars(module)[name]
                        pending.append(values[key])
        return values


def _make_path_relative(value: Any, script_path: str | None) -> Any:
    """A project may move, so a path that was derived from `__file__` does not count as changed."""
    if script_path and isinstance(value, str | Path) and (path := Path(value)).is_absolute():
        with suppress(ValueError):
            return "relative", str(path.relative_to(Path(script_path).absolute().parent))
    return value


def _is_code(value: Any) -> bool:
    return isinstance(value, (FunctionType, type, ModuleType, *_DESCRIPTOR_TYPES)) or _is_wrapper(value)


def _is_wrapper(value: Any) -> bool:
    return "__wrapped__" in getattr(value, "__dict__", ())


def _iterate_instructions(code: CodeType) -> Iterator[dis.Instruction]:
    for instruction in dis.get_instructions(code):
        yield instruction
        if isinstance(instruction.argval, CodeType):
            yield from _iterate_instructions(instruction.argval)
