"""Imports point inward: Django adapters, then the engine, then the protocol, then ilmek."""

import ast
import sys
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parent.parent / "mekik_django"
MAY_IMPORT = {
    "ilmek": ["ilmek"],
    "protocol": ["ilmek", "protocol"],
    "catalogs": ["ilmek", "protocol", "catalogs"],
    "engine": ["ilmek", "protocol", "catalogs", "engine"],
    "mekik": ["ilmek", "protocol", "catalogs", "engine", "mekik"],
}


def imports(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_an_inner_layer_imports_only_inward(layer):
    own = tuple(f"mekik_django.{inner}." for inner in MAY_IMPORT[layer])
    outside = sys.stdlib_module_names | ({"yaml"} if layer == "catalogs" else set())
    found = [(path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    assert found
    assert [
        (f, name) for f, name in found if not f"{name}.".startswith(own) and name.split(".")[0] not in outside
    ] == []
