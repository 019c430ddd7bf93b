import inspect
import re
from importlib import import_module, metadata
from pathlib import Path
from pkgutil import resolve_name

import pytest
from numpydoc.docscrape import NumpyDocString

import lcrc_dist
from lcrc_dist.utils.signatures import get_parameters

PAGE = (Path(__file__).parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
OBJECTS = {name: resolve_name(name) for name in re.findall(r"^::: (.+)$", PAGE, re.MULTILINE)}
METHODS = {
    function.__qualname__: function
    for value in OBJECTS.values()
    if inspect.isclass(value)
    for name, function in inspect.getmembers(value, inspect.isfunction)
    if not name.startswith("_") and function.__module__.startswith(("lcrc_dist", "sweeps"))
}


@pytest.mark.parametrize("name", OBJECTS | METHODS)
def test_the_docstring_describes_exactly_the_parameters(name):
    value = (OBJECTS | METHODS)[name]
    docstring = NumpyDocString(inspect.getdoc(value) or "")
    assert any(docstring["Summary"])
    if inspect.isclass(value) and not inspect.isfunction(value.__init__):  # an exception
        return
    expected = set(getattr(value, "model_fields", None) or get_parameters(value)) - {"self"}
    # A result class describes its fields as attributes.
    entries = docstring["Parameters"] or docstring["Attributes"]
    documented = {each.strip(" *") for entry in entries for each in entry.name.split(",")}
    assert documented == expected if docstring["Parameters"] else documented >= expected


@pytest.mark.parametrize("name", ["sweeps", "lcrc_dist", "lcrc_dist.lowrank", "lcrc_dist.lowrank.vision"])
def test_the_page_has_every_exported_object(name):
    module = import_module(name)
    exported = [getattr(module, each) for each in module.__all__]
    assert [each for each in exported if callable(each) and each not in OBJECTS.values()] == []


def test_the_version_is_that_of_the_distribution():
    assert lcrc_dist.__version__ == metadata.version("lcrc-dist")
