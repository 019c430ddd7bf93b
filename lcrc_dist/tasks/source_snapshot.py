"""The source of users' modules as it was when a run started, so that the run has one version of it."""

import ast
import functools
import hashlib
import site
import sys
import sysconfig
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib import metadata
from importlib.abc import SourceLoader
from importlib.machinery import ModuleSpec, PathFinder
from importlib.util import find_spec, resolve_name, spec_from_file_location
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

PROJECT_PACKAGES = frozenset({"lcrc_dist", "sweeps", "tracking"})
_IGNORED_PACKAGES = frozenset({"__main__", *PROJECT_PACKAGES, *sys.stdlib_module_names})


@dataclass(frozen=True)
class ModuleSource(SourceLoader):
    """A module's file, and the loader that executes it. It neither reads nor writes cached bytecode."""

    origin: str
    content: bytes

    def get_filename(self, fullname: str) -> str:
        return self.origin

    def get_data(self, path: str) -> bytes:
        return self.content if path == self.origin else Path(path).read_bytes()


@dataclass
class SourceSnapshot:
    """In `sys.meta_path`, it imports its modules from `sources`, whatever their files now contain."""

    sources: dict[str, ModuleSource] = field(default_factory=dict)

    def find_spec(self, name: str, path: Sequence[str] | None, target: Any = None) -> ModuleSpec | None:
        if (source := self.sources.get(name)) is None or not source.origin.endswith(".py"):
            return None
        # On a cluster, the module's data files are in the directory that Ray uploaded.
        origin = getattr(PathFinder.find_spec(name, path), "origin", None) or source.origin
        origin = origin if Path(origin).name == Path(source.origin).name else source.origin
        return spec_from_file_location(name, origin, loader=ModuleSource(origin, source.content))

    def add_modules(self, names: Iterable[str]) -> dict[str, str]:
        """Add the local modules among `names` and those that they import, and return their fingerprints.

        A fingerprint ignores comments, formatting and docstrings. That of a library is its version.
        """
        fingerprints: dict[str, str] = {}
        pending, visited = list(names), {""}
        while pending:
            if (name := pending.pop()) in visited:
                continue
            visited.add(name)
            pending.append(name.rpartition(".")[0])
            if not (spec := find_local_module(name)):
                fingerprints |= {name: version} if (version := _find_library_version(name)) else {}
            elif spec.has_location and spec.origin:  # not a namespace package
                if name not in self.sources:
                    self.sources[name] = ModuleSource(spec.origin, Path(spec.origin).read_bytes())
                package = name if spec.submodule_search_locations else name.rpartition(".")[0]
                fingerprints[name], imports = parse_module(self.sources[name].content, package)
                pending += [*imports, *_list_bound_modules(name)]
        return dict(sorted(fingerprints.items()))


def find_local_module(name: str) -> ModuleSpec | None:
    """Locate a module without importing it. Returns None if it is missing, installed or part of lcrc-dist."""
    top_level, *children = name.split(".")
    if not top_level.isidentifier() or top_level in _IGNORED_PACKAGES:
        return None
    spec = PathFinder.find_spec(top_level)
    if spec is None:
        with suppress(ValueError, ImportError):  # an editable install, or a module that is already loaded
            spec = find_spec(top_level)
    location = spec and next(iter(spec.submodule_search_locations or ()), spec.has_location and spec.origin)
    library_roots = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    if not location or not (path := Path(location)).exists() or "site-packages" in path.parts:
        return None
    if any(map(path.is_relative_to, library_roots)):
        return None
    for child in children:
        search_path = list(spec.submodule_search_locations or ()) if spec else []
        spec = PathFinder.find_spec(child, search_path)
    return spec


@functools.lru_cache(maxsize=1000)
def parse_module(content: bytes, package: str) -> tuple[str, tuple[str, ...]]:
    """Return a module's fingerprint, and the names that it imports, also inside functions."""
    imports: tuple[str, ...] = ()
    with suppress(SyntaxError, ValueError):  # an extension module, or an error that the import reports
        tree = ast.parse(content)
        imports = tuple(_find_imports(tree, package))
        for node in ast.walk(tree):
            is_scope = isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef | ast.AsyncFunctionDef)
            if is_scope and ast.get_docstring(node) is not None:  # type: ignore[arg-type]
                del node.body[0]  # type: ignore[attr-defined]
        content = ast.unparse(tree).encode()
    return hash_bytes(content), imports


def hash_bytes(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _find_imports(tree: ast.AST, package: str) -> Iterator[str]:
    for node in ast.walk(tree):
        with suppress(ImportError):  # a relative name outside a package
            match node:
                case ast.Import(names=aliases):
                    yield from (alias.name for alias in aliases)
                case ast.ImportFrom(names=aliases):
                    parent = resolve_name("." * node.level + (node.module or ""), package)
                    yield from (parent, *(f"{parent}.{alias.name}" for alias in aliases))
                case ast.Call(func=function, args=[ast.Constant(value=str(name)), *_]):
                    if ast.unparse(function).endswith(("import_module", "__import__")):
                        yield resolve_name(name, package)


def _list_bound_modules(name: str) -> Iterator[str]:
    """Yield the modules that a loaded module's variables come from, which covers computed import names."""
    for key, value in list(getattr(sys.modules.get(name), "__dict__", {}).items()):
        items = value.values() if type(value) is dict else value if type(value) in (list, tuple) else [value]
        for item in () if key.startswith("__") else items:
            if not isinstance(item, ModuleType):
                yield str(item.__module__ if isinstance(item, type | FunctionType) else type(item).__module__)
            elif item.__name__ != f"{name}.{key}":  # a package has every submodule that anything imported
                yield item.__name__


def _find_library_version(name: str) -> str | None:
    if not name.isidentifier() or name in _IGNORED_PACKAGES:
        return None
    # The loaded version is preferred, since a notebook may outlive an upgrade.
    if isinstance(version := getattr(sys.modules.get(name), "__dict__", {}).get("__version__"), str):
        return version
    with suppress(metadata.PackageNotFoundError):
        return metadata.version(name)
    if name not in sys.modules and not PathFinder.find_spec(name):
        return None
    return ", ".join(sorted(map(metadata.version, set(metadata.packages_distributions().get(name, ())))))
