"""Tells apart Python objects that have no name, such as two lambdas or two tables."""

import contextlib
import hashlib
import pickle
import types
from typing import Any

from tfrl.common.importing import UNIMPORTABLE, name_of


def fingerprint(value: Any) -> str:
    """Equal for the same code and data, whatever the process, the file or the line."""
    digest = hashlib.sha256()
    # Pickle only walks the object, and nothing is read back. A walk that fails ends at the same
    # place each time.
    with contextlib.suppress(Exception):
        _Walker(types.SimpleNamespace(write=digest.update)).dump(value)
    return digest.hexdigest()[:8]


class _Walker(pickle.Pickler):
    """Describes by content what pickle would describe by name, or would refuse."""

    def persistent_id(self, value: Any) -> Any:
        if isinstance(value, types.ModuleType):
            return value.__name__
        return repr(sorted(map(repr, value))) if isinstance(value, set | frozenset) else None

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, types.CodeType):
            return _described_by(value.co_code, value.co_consts, value.co_names)
        if isinstance(value, type):
            if _is_unnamed(value) and value.__module__ != "builtins":
                members = {k: v for k, v in vars(value).items() if callable(v) or k[:2] != "__"}
                return _described_by(value.__name__, value.__bases__, members)
        elif isinstance(value, property):
            return _described_by(value.fget, value.fset)
        elif isinstance(value, staticmethod | classmethod):
            return _described_by(value.__func__)
        elif isinstance(value, types.FunctionType):
            if _is_unnamed(value):
                code, scope = value.__code__, value.__globals__
                cells = [_contents(cell) for cell in value.__closure__ or ()]
                used = [scope[name] for name in _names_in(code) if name in scope]
                return _described_by(code, value.__defaults__, value.__kwdefaults__, cells, used)
        elif not isinstance(value, types.BuiltinFunctionType):
            try:
                return value.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
            except Exception:  # A lock or a connection, say.
                return _described_by(type(value).__name__)
        return NotImplemented


def _is_unnamed(value: Any) -> bool:
    return name_of(value).startswith(UNIMPORTABLE)


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # The variable has no value yet.
        return None


def _names_in(code: types.CodeType) -> list[str]:
    """With those of the functions and comprehensions inside it."""
    inner = [one for one in code.co_consts if isinstance(one, types.CodeType)]
    return [*code.co_names, *(name for one in inner for name in _names_in(one))]


def _described_by(*parts: Any) -> tuple[Any, ...]:
    """As state, which pickle writes after it has noted the object, so that cycles end."""
    return object, (), parts
