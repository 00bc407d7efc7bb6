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

from tfrl.common.errors import UsageError, suggestion
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config import python_data, yaml_text
from tfrl.config.fields import Setting

_TRUTH = {"true": True, "yes": True, "on": True, "1": True}
_TRUTH |= {"false": False, "no": False, "off": False, "0": False}
_NOTHING = ("", "none", "null", "~")
_SECONDS_IN = {"": 1, "sec": 1, "second": 1, "m": 60, "min": 60, "minute": 60}
_SECONDS_IN |= {"h": 3_600, "hr": 3_600, "hour": 3_600}
_LARGEST_COUNT = 2**62


def parse(setting: Setting, value: Any) -> Any:
    """`value` in the setting's type, checked against its limits."""
    name, kind = setting.name, setting.type
    if isinstance(kind, types.UnionType):
        kind = typing.get_args(kind)[0]
    if value is None or (isinstance(value, str) and value.strip().lower() in _NOTHING):
        if "none" in setting.choices:
            return "none"
        if setting.default is None:
            return None
        if typing.get_origin(kind) is None:
            raise UsageError(f"{name} needs a value.")
        return typing.get_origin(kind)()
    if setting.parser:
        return setting.parser(value)
    if typing.get_origin(kind) is dict:
        return recordable(parse_mapping(name, value))
    if typing.get_origin(kind) is tuple:
        kind = typing.get_args(kind)[0]
        items = tuple(_scalar(setting, kind, item) for item in split_list(value))
        if kind is str and len(set(items)) < len(items):
            raise UsageError(f"{name} names an item twice. Remove the repeat.")
        return items
    return _scalar(setting, kind, value)


def split_list(value: Any) -> list[Any]:
    if isinstance(value, str):
        bare = re.sub(r"(?s)^[(\[]+(.*?)[)\]]$", r"\1", value.strip()).strip("[]")
        items = re.findall(r"(?:\w\([^()]*\)|[^,\s()])+", bare)  # As in sum(key).
        return [item.strip("'\"") for item in items if item]
    is_list = isinstance(value, Iterable) and not isinstance(value, Mapping)
    return list(value) if is_list else [value]


def parse_mapping(name: str, value: Any) -> dict[str, Any]:
    """Values are encoded if `python_data.restored` can undo it. Other objects stay as they are."""
    mapping = yaml_text.load(value, name) if isinstance(value, str) else value
    if not isinstance(mapping, Mapping) or not all(isinstance(key, str) for key in mapping):
        raise _wrong(name, value, "a mapping such as '{g: 9.81}'")
    for key, item in mapping.items():
        if item is None and (":" in key or "=" in key):
            raise _wrong(name, value, "a mapping with a space after each colon: '{g: 9.81}'")
    return {key: _encoded_or(item, item) for key, item in mapping.items()}


def recordable(mapping: Mapping[str, Any]) -> dict[str, Any]:
    """A parsed mapping for config.yaml and the export, with a label for each Python object."""
    return {key: _encoded_or(x, UNIMPORTABLE + type(x).__name__) for key, x in mapping.items()}


def parse_count(name: str, value: Any) -> int:
    number = _number(name, value, "a whole number such as 100000, 100_000 or 1e5")
    if number.copy_abs() > _LARGEST_COUNT:
        raise _wrong(name, value, f"at most {_LARGEST_COUNT:.1e}")
    if number != number.to_integral_value():
        raise _wrong(name, value, "a whole number")
    if isinstance(value, str) and re.fullmatch(r"\d{1,3}\.000", value.strip()):
        raise _wrong(name, value, "written without a point, which could mark thousands")
    return int(number)


def positive_count(name: str, value: Any) -> int:
    if (count := parse_count(name, value)) < 1:
        raise UsageError(f"{name} must be above 0, not {value}.")
    return count


def parse_duration(name: str, value: Any) -> float:
    """Seconds, from a number or from text such as `90s`, `5 min` or `1h30m`."""
    text, part = str(value).strip().lower(), r"([\d._]+(?:e\d+)?) *([a-z]*) *"
    pairs = re.findall(part, text) if re.fullmatch(f"(?:{part}){{1,3}}", text) else []
    units = [_SECONDS_IN.get(unit.removesuffix("s")) for _, unit in pairs]
    is_clear = len(pairs) == 1 or all(unit for _, unit in pairs)
    expected = "seconds above 0, or a time such as 90s, 5m or 2h"
    if not pairs or None in units or not is_clear or text.endswith("ms"):
        raise _wrong(name, value, expected)
    numbers = (float(_number(name, number, expected)) for number, _ in pairs)
    if not 0 < (seconds := sum(map(math.prod, zip(numbers, units, strict=True)))) < math.inf:  # type: ignore[arg-type]
        raise _wrong(name, value, expected)
    return float(seconds)


def parse_switch(name: str, value: Any) -> bool:
    truth = _TRUTH.get(str(value).strip().lower())
    if truth is None:
        raise _wrong(name, value, "true or false")
    return truth


def as_typed(value: Any) -> str:
    """A setting's value as a flag takes it."""
    if isinstance(value, list | tuple):
        return ",".join(map(as_typed, value))
    if value in (None, {}):
        return ""
    if isinstance(value, dict):
        return python_data.shown(value)
    return str(value).lower() if isinstance(value, bool) else str(value)


def as_plain(value: Any) -> Any:
    """Without NumPy's types, and with floats of four digits, for JSON and for people."""
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, dict):
        return {key: as_plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(as_plain, value))
    return float(f"{value:.4g}") if isinstance(value, float) else value


def normal_name(text: str) -> str:
    return re.sub(r"[-\s]+", "_", text.strip().lower())


def _scalar(setting: Setting, kind: type, value: Any) -> Any:
    name = setting.name
    if kind is str or (isinstance(value, str) and normal_name(value) in setting.choices):
        return _text(setting, value)
    if kind is bool:
        return parse_switch(name, value)
    if kind is int:
        number: float = parse_count(name, value)
    else:
        expected = ", or ".join(["a number such as 0.001 or 1e-3", *setting.choices])
        number = float(_number(name, value, expected))
    if not math.isfinite(number) or not setting.limits.hold(number):
        raise _wrong(name, value, setting.limits.text)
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


def _text(setting: Setting, value: Any) -> str:
    name, choices = setting.name, setting.choices
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if not isinstance(value, str | numbers.Integral):
        raise _wrong(name, value, "text")
    text = str(value).strip()
    if not choices or (setting.takes_code and ":" in text):
        return text
    if normal_name(text) not in choices:
        raise UsageError(
            f"Unknown {name} {reprlib.repr(text)}.{suggestion(text, choices)} "
            f"Choose from: {', '.join(choices)}."
        )
    return normal_name(text)


def _encoded_or(value: Any, otherwise: Any) -> Any:
    try:
        return python_data.encoded(value)
    except (python_data.NotData, RecursionError):
        return otherwise


def _wrong(name: str, value: Any, expected: str) -> UsageError:
    return UsageError(f"{name} must be {expected}, not {reprlib.repr(value)}.")
