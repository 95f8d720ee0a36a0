"""Imports point one way, the lazy ones too."""

import ast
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


def upward_imports(source, package):
    imported = []
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.ImportFrom):
            base = resolve_name("." * node.level + (node.module or ""), package)
            imported += [f"{base}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Import):
            imported += [alias.name for alias in node.names]
    ours = [name for name in imported if name.startswith(PACKAGE.name)]
    return [name for name in ours if depth(name) < depth(package)]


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
