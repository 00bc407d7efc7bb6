"""Users' own code, named as `module:name`."""

import importlib
import os
import shlex
import sys
from collections.abc import Callable, Iterator
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import Any

from tfrl.common.errors import UsageError, suggestion

UNIMPORTABLE = "<python>:"
WITHHELD = "<withheld>"  # What the server gives out in place of an argument.
_TFRL = Path(__file__).resolve().parents[1]
# These packages make their environments with functions of these names, and not with classes.
_GAME_PACKAGES, _GAME_MAKERS = ("pettingzoo", "mpe2"), ("env", "parallel_env", "raw_env")


def import_user_module(name: str) -> ModuleType:
    """Imports `name`, with the current folder importable."""
    _add_the_current_folder()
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
    if name == WITHHELD:
        raise UsageError(
            f"{setting} is not given out by the server. Pass it in --env_kwargs or --wrappers."
        )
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


def check_recorded(
    name: str, setting: str, value: str, model: Path | None, harmless: type | None = None
) -> None:
    """Refuses a `module:name` from a model's record, unless the model could do no harm with it.

    It may be the user's own code, or a subclass of `harmless`. `setting=value` is what the user
    can give instead, and `model` holds the files that came with the record.
    """
    if ":" in name and not name.startswith(UNIMPORTABLE) and not _is_safe(name, model, harmless):
        raise UsageError(
            f"The model names {name!r} in its {setting}. tfrl cannot tell that this is your own "
            f"code, so it does not call it unasked. If you trust it, pass {setting} from Python, "
            f"or add {shlex.quote(f'--{setting}={value}')}."
        )


def _is_safe(name: str, model: Path | None, harmless: type | None) -> bool:
    module, _, attribute = name.partition(":")
    parts = module.split(".")
    # Importing runs a module's code, so these are refused before that.
    if parts[0] in sys.stdlib_module_names or "__main__" in parts[1:]:
        return False
    if model and any(file.is_relative_to(model.resolve()) for file in _files_run_by(parts)):
        return False
    if parts[0] in _GAME_PACKAGES and (attribute in _GAME_MAKERS or module == "pettingzoo"):
        return harmless is not None and harmless.__name__ == "Env"
    found = getattr(import_user_module(module), attribute, None)
    if not callable(found):  # A registered id, or an environment that is already made.
        return True
    if harmless and isinstance(found, type) and issubclass(found, harmless):
        return True
    # A module also holds what it has imported, so what counts is where this was defined.
    home = getattr(found, "__module__", None) or ""
    file = getattr(sys.modules.get(home), "__file__", None)
    if file is None or home.partition(".")[0] in sys.stdlib_module_names:
        return False
    is_installed = {"site-packages", "dist-packages"} & set(Path(file).parts)
    return not is_installed and not Path(file).resolve().is_relative_to(_TFRL)


def _files_run_by(parts: list[str]) -> Iterator[Path]:
    """Those of a dotted module and of its packages, found without importing any."""
    _add_the_current_folder()
    folders = sys.path
    for part in parts:
        if (spec := PathFinder.find_spec(part, folders)) is None:
            return
        if spec.origin:
            yield Path(spec.origin).resolve()
        folders = list(spec.submodule_search_locations or ())


def _add_the_current_folder() -> None:
    if os.getcwd() not in sys.path and "" not in sys.path:
        sys.path.insert(0, os.getcwd())
