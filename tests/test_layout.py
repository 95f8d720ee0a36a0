"""Imports point one way, the lazy ones too."""

import ast
from graphlib import TopologicalSorter
from importlib.util import resolve_name
from pathlib import Path

import pytest

PACKAGE = Path(__file__).parents[1] / "reppoints_plugin"
LAYERS = [
    *("cli", "api", "engine", "evaluation", "inference", "checkpoints", "config", "data"),
    *("models", "head", "ops"),
]
# `__init__` names the public parts, and `_mmcv` is installed in another package.
SOURCES = sorted(
    set(PACKAGE.rglob("*.py")) - {PACKAGE / "__init__.py", *PACKAGE.glob("[_.]*/**/*")}
)


def depth(module):
    """A module's place in the list. Those directly in the package lie below all."""
    part = f"{module}.".split(".")[1]
    return LAYERS.index(part) if part in LAYERS else len(LAYERS)


def imports(source, package):
    """The names that `source` imports from our package."""
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            imported += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    return [name for name in imported if name.startswith(PACKAGE.name)]


def upward_imports(source, package):
    return [name for name in imports(source, package) if depth(name) < depth(package)]


def test_imports_form_no_circle():
    parts = {path: path.relative_to(PACKAGE.parent).with_suffix("").parts for path in SOURCES}
    modules = {".".join(own).removesuffix(".__init__"): path for path, own in parts.items()}
    graph = {}
    for module, path in modules.items():
        names = imports(path.read_text(encoding="utf-8"), ".".join(parts[path][:-1]))
        graph[module] = {name if name in modules else name.rpartition(".")[0] for name in names}
    assert len(list(TopologicalSorter(graph).static_order())) >= len(SOURCES)


def test_every_package_has_its_place():
    assert {path.parent.name for path in PACKAGE.glob("*/__init__.py")} == set(LAYERS)


def test_no_import_points_up():
    found = {}
    for path in SOURCES:
        package = ".".join(path.relative_to(PACKAGE.parent).parts[:-1])
        if upward := upward_imports(path.read_text(encoding="utf-8"), package):
            found[path] = upward
    assert len(SOURCES) > 50
    assert found == {}


@pytest.mark.parametrize(
    "source",
    [
        "from .. import engine",
        "def f(): from ..data.images import x",
        "import reppoints_plugin.cli",
    ],
)
def test_an_upward_import_is_seen(source):
    assert upward_imports(source, "reppoints_plugin.head")
