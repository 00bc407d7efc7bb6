"""Users' own code, named as `module:name`."""

import importlib
import os
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any

from tfrl.common.errors import UsageError, suggestion

UNIMPORTABLE = "<python>:"


def import_user_module(name: str) -> ModuleType:
    """Imports `name`, with the current folder importable."""
    if os.getcwd() not in sys.path and "" not in sys.path:
        sys.path.insert(0, os.getcwd())
    if not all(part.isidentifier() for part in name.split(".")):
        raise UsageError(f"'{name}' is not a module name. For my_code.py, write my_code:NAME.")
    try:
        return importlib.import_module(name)
    except ModuleNotFoundError as error:
        if not f"{name}.".startswith(f"{error.name}."):
            raise  # The module exists, and one of its own imports failed.
        raise UsageError(
            f"There is no module '{name}'. Run from its folder, or add that to PYTHONPATH."
        ) from None


def refuse_unimportable(name: str, setting: str) -> None:
    if name.startswith(UNIMPORTABLE):
        raise UsageError(
            f"{setting} was the Python object {name.removeprefix(UNIMPORTABLE)}, which cannot be "
            "imported by name. Pass it again, from Python or as module:name."
        )


def import_callable(name: str, setting: str) -> Callable[..., Any]:
    refuse_unimportable(name, setting)
    module_name, _, attribute = name.partition(":")
    module = import_user_module(module_name)
    found = getattr(module, attribute, None)
    if not callable(found):
        raise UsageError(
            f"{setting}: module {module_name} has no function '{attribute}'."
            + suggestion(attribute, dir(module))
        )
    return found


def name_of(function: Callable[..., Any]) -> str:
    """`module:name` if another process could import `function` so, else a marked label."""
    module = getattr(function, "__module__", None)
    name = getattr(function, "__qualname__", type(function).__name__)
    if module and module != "__main__" and getattr(sys.modules.get(module), name, None) is function:
        return f"{module}:{name}"
    return UNIMPORTABLE + name.rpartition(".")[2]
