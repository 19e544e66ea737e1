"""Imports point inward and never in a circle. Imports for typing, in functions and by string count too."""

import ast
import sys
from graphlib import CycleError, TopologicalSorter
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
LIBRARIES = {"catalogs": {"yaml"}, "engine": {"opentelemetry"}}
#: The parts of the engine, the innermost first. A part imports only those of earlier lines.
ENGINE = [
    ["errors", "settings", "background", "logs", "uploads"],
    ["rules", "tracing"],
    ["ports", "budget"],
    ["scope", "writing", "delivery"],
    ["runtime"],
    ["app"],
    ["worker"],
    ["service"],
    ["connection"],
]


def imports(path, root=PACKAGE):
    package = ".".join(path.relative_to(root.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text(encoding="utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            module = resolve_name("." * node.level + (node.module or ""), package)
            yield from (f"{module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Constant) and str(node.value).startswith(f"{root.name}."):
            is_a_loggers_name = root.parent.joinpath(*node.value.split(".")).is_dir()
            if not is_a_loggers_name:
                yield node.value


def import_graph(root=PACKAGE):
    """For each module of the package, the others that it imports."""
    paths = {
        ".".join(path.relative_to(root.parent).with_suffix("").parts).removesuffix(".__init__"): path
        for path in root.rglob("*.py")
    }

    def modules_in(path):
        for name in imports(path, root):
            # Either it is a module, or its last part is a name inside one.
            yield name if name in paths else name.rpartition(".")[0]

    return {module: set(modules_in(path)) & paths.keys() - {module} for module, path in paths.items()}


def circle_in(graph):
    try:
        TopologicalSorter(graph).prepare()
    except CycleError as error:
        return error.args[1]
    return []


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_an_inner_layer_imports_only_inward(layer):
    own = tuple(f"mekik_django.{inner}." for inner in MAY_IMPORT[layer])
    outside = sys.stdlib_module_names | LIBRARIES.get(layer, set())
    found = [(path.name, name) for path in (PACKAGE / layer).rglob("*.py") for name in imports(path)]
    assert found
    assert [
        (f, name) for f, name in found if not f"{name}.".startswith(own) and name.split(".")[0] not in outside
    ] == []


def test_no_modules_import_each_other_in_a_circle():
    assert circle_in(import_graph()) == []


@pytest.mark.parametrize(
    "way_back",
    [
        "if TYPE_CHECKING:\n    from shop.orders import Order",
        "def late():\n    from . import orders",
        "import_string('shop.orders.Order')",
    ],
)
def test_a_circle_is_found_however_it_is_written(tmp_path, way_back):
    (root := tmp_path / "shop").mkdir()
    (root / "orders.py").write_text("import shop.refunds")
    (root / "refunds.py").write_text(way_back)
    assert set(circle_in(import_graph(root))) == {"shop.orders", "shop.refunds"}


def test_the_parts_of_the_engine_import_only_inward():
    depth = {part: index for index, parts in enumerate(ENGINE) for part in parts}
    inside = {
        (module.split(".")[2], imported.split(".")[2])
        for module, others in import_graph().items()
        for imported in others
        if module.startswith("mekik_django.engine.") and imported.startswith("mekik_django.engine.")
    }
    assert ("service", "rules") in inside
    assert [(one, other) for one, other in inside if one != other and depth[one] <= depth[other]] == []


def test_only_the_engine_changes_a_turn_or_a_pause():
    """Doors and the admin go through the service, so that no check can be left out."""
    rules = {f"mekik_django.engine.rules.{name}" for name in ("turns", "pauses", "inputs", "takeover")}
    users = [module for module, others in import_graph().items() if others & rules]
    assert "mekik_django.engine.service.server" in users
    assert [module for module in users if not module.startswith("mekik_django.engine.")] == []
