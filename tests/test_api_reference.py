import inspect
from importlib import metadata

import pytest

import lcrc_dist
from lcrc_dist.utils.signatures import get_parameters
from scripts import api_reference

OBJECTS = {name: value for _, name, value in api_reference.list_public_objects()}
METHODS = {
    function.__qualname__: function
    for value in OBJECTS.values()
    if inspect.isclass(value)
    for function in api_reference.list_public_methods(value).values()
}


@pytest.mark.parametrize("name", OBJECTS | METHODS)
def test_the_docstring_describes_exactly_the_parameters(name):
    value = (OBJECTS | METHODS)[name]
    docstring = api_reference.parse_docstring(value)
    assert any(docstring["Summary"])
    if inspect.isclass(value) and not inspect.isfunction(value.__init__):  # an exception
        return
    expected = set(getattr(value, "model_fields", None) or get_parameters(value)) - {"self"}
    # A result class describes its fields as attributes.
    entries = docstring["Parameters"] or docstring["Attributes"]
    documented = {each.strip(" *") for entry in entries for each in entry.name.split(",")}
    assert documented == expected if docstring["Parameters"] else documented >= expected


def test_the_page_is_up_to_date():
    assert api_reference.PAGE.read_text(encoding="utf-8") == api_reference.render_page()


def test_the_version_is_that_of_the_distribution():
    assert lcrc_dist.__version__ == metadata.version("lcrc-dist")
