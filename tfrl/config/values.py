"""Turns what people type into a setting's type. Flags, files and keywords all come through here."""

import decimal
import math
import numbers
import os
import re
import reprlib
import types
import typing
from collections.abc import Iterable, Mapping
from typing import Any

from tfrl.config import yaml_text
from tfrl.config.presets import AGENTS
from tfrl.config.settings import ABOUT, DEFAULTS, TYPES
from tfrl.errors import UsageError, suggestion

BUILT_IN_TORSOS = ("mlp", "nips", "nature")
_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_NOTHING = ("", "none", "null", "~")
_LARGEST_COUNT = 2**62


def setting_name(typed: str) -> str:
    name = _normal_name(typed)
    if name not in ABOUT:
        raise UsageError(f"Unknown setting {reprlib.repr(typed)}.{suggestion(name, ABOUT)}")
    return name


def parse_settings(given: Mapping[str, Any]) -> dict[str, Any]:
    return {setting_name(name): parse(setting_name(name), value) for name, value in given.items()}


def parse(name: str, value: Any) -> Any:
    """`value` in the type of the setting `name`, checked against its limits."""
    kind, optional = TYPES[name], getattr(DEFAULTS, name) is None
    if isinstance(kind, types.UnionType):
        kind, optional = typing.get_args(kind)[0], True
    if value is None or (isinstance(value, str) and value.strip().lower() in _NOTHING):
        if optional:
            return None
        if typing.get_origin(kind) is None:
            raise UsageError(f"{name} needs a value.")
        return typing.get_origin(kind)()
    if typing.get_origin(kind) is dict:
        return parse_mapping(name, value)
    if typing.get_origin(kind) is tuple:
        items = tuple(_scalar(name, typing.get_args(kind)[0], item) for item in split_list(value))
        if name != "hidden_sizes" and len(set(items)) < len(items):
            raise UsageError(f"{name} names an item twice. Remove the repeat.")
        return items
    return _scalar(name, kind, value)


def split_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        items = re.split(r"[,\s]+", value.strip().strip("[]()"))
        return [item.strip("'\"") for item in items if item]
    is_list = isinstance(value, Iterable) and not isinstance(value, Mapping)
    return list(value) if is_list else [value]


def parse_mapping(name: str, value: Any) -> dict[str, Any]:
    mapping = yaml_text.load(value, name) if isinstance(value, str) else value
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise _wrong(name, value, "a mapping such as '{g: 9.81}'")
    for key, item in mapping.items():
        if item is None and (":" in key or "=" in key):
            raise _wrong(name, value, "a mapping with a space after each colon: '{g: 9.81}'")
    return _plain(name, mapping)


def parse_count(name: str, value: Any) -> int:
    number = _number(name, value, "a whole number such as 100000, 100_000 or 1e5")
    if number.copy_abs() > _LARGEST_COUNT:
        raise _wrong(name, value, f"at most {_LARGEST_COUNT:.1e}")
    if number != number.to_integral_value():
        raise _wrong(name, value, "a whole number")
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}\.000", value.strip()):
        raise _wrong(name, value, "written without a point, which could mark thousands")
    return int(number)


def parse_switch(name: str, value: Any) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise _wrong(name, value, "true or false")
    return truth


def _scalar(name: str, kind: type, value: Any) -> Any:
    if kind is str:
        return _text(name, value)
    if kind is bool:
        return parse_switch(name, value)
    if kind is int:
        number: float = parse_count(name, value)
    else:
        number = float(_number(name, value, "a number such as 0.001 or 1e-3"))
    if not math.isfinite(number) or not ABOUT[name].limits.hold(number):
        raise _wrong(name, value, ABOUT[name].limits.text)
    return number


def _number(name: str, value: Any, expected: str) -> decimal.Decimal:
    if isinstance(value, str | numbers.Real) and not isinstance(value, bool):
        try:
            number = decimal.Decimal(str(value).strip().replace("\N{MINUS SIGN}", "-"))
            if number.is_finite():
                return number
        except decimal.InvalidOperation:
            pass
    raise _wrong(name, value, expected)


def _text(name: str, value: Any) -> str:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | numbers.Integral):
        raise _wrong(name, value, "text")
    text = str(value).strip()
    choices = {"agent": tuple(AGENTS), "torso": BUILT_IN_TORSOS}.get(name, ABOUT[name].choices)
    if not choices or (name == "torso" and ":" in text):
        return text
    if _normal_name(text) not in choices:
        raise UsageError(
            f"Unknown {name} {reprlib.repr(text)}.{suggestion(text, choices)} "
            f"Choose from: {', '.join(choices)}."
        )
    return _normal_name(text)


def _plain(name: str, value: Any) -> Any:
    """`value` as JSON data, so that config.yaml and the export can record it."""
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if isinstance(value, Mapping) and all(isinstance(key, str) for key in value):
        return {key: _plain(name, item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(name, item) for item in value]
    if value is None or type(value) in (str, int, float, bool):
        return value
    raise UsageError(
        f"{name} holds {reprlib.repr(value)}, which cannot be recorded. Use text, numbers, lists "
        "and mappings with text keys, or pass a function that builds the environment."
    )


def _normal_name(text: str) -> str:
    return re.sub(r"[-\s]+", "_", text.strip().lower())


def _wrong(name: str, value: Any, expected: str) -> UsageError:
    return UsageError(f"{name} must be {expected}, not {reprlib.repr(value)}.")
