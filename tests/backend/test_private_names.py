"""An upgrade of TensorFlow or Keras can break a private name, so only backend/ may use one."""

import ast

import pytest
from helpers import ROOT


def borrowed_names(source):
    """Private attributes that a module which handles TensorFlow reads and never defines."""
    nodes = list(ast.walk(ast.parse(source)))
    imported = {
        f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".")
        for node in nodes
        if isinstance(node, ast.Import | ast.ImportFrom)
        for alias in node.names
    }
    found = {name for name in imported if name.startswith("tfrl.backend.libraries")}
    if not imported & {"tfrl.backend.tf", "tfrl.backend.keras", "tfrl.backend.distributions"}:
        return found
    attributes = [node for node in nodes if isinstance(node, ast.Attribute)]
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
    own |= {"_replace", "_asdict", "_fields"}  # A named tuple's, which are public.
    used = {node.attr for node in attributes} - own
    private = {name for name in used if name.startswith("_") and not name.endswith("__")}
    return found | private | used & {"__internal__", "python", "src"}


def test_no_private_name_is_used_outside_backend():
    package = ROOT / "tfrl"
    found = {
        f"{path.relative_to(package)}: {name}"
        for path in package.rglob("*.py")
        if path.parent != package / "backend"
        for name in borrowed_names(path.read_text("utf-8"))
    }
    assert found == set()


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("self._own = optimizer._momentums, self._own", "_momentums"),
        ("self._compute_dtype", "_compute_dtype"),
        ("tf.__internal__.tracking", "__internal__"),
        ("from tfrl.backend import libraries", "tfrl.backend.libraries"),
    ],
)
def test_the_check_finds_what_it_looks_for(line, name):
    assert borrowed_names(f"from tfrl.backend import tf\n{line}") == {name}
