"""Tuples, paths, arrays and Series as JSON data, from which they come back as they were given.

Each becomes a mapping with one tag as its key, such as `{"<tuple>": [1, 2]}`. Nothing is pickled.
"""

import base64
import hashlib
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError

MAX_ARRAY_BYTES = 16 << 20  # Each checkpoint and export has a copy.
_LONGEST_SHOWN = 100


class NotData(Exception):
    pass


def encoded(value: Any) -> Any:
    """JSON data stays as it is. Raises `NotData` for what would come back as something else."""
    kind, pandas = type(value), sys.modules.get("pandas")
    if value is None or kind in (str, int, float, bool):
        return value
    if kind is list:
        return [encoded(item) for item in value]
    if kind is dict and all(type(key) is str for key in value):
        return {key: encoded(item) for key, item in value.items()}
    if isinstance(value, np.generic) and value.dtype.kind in "biufU" and kind is not np.longdouble:
        return value.item()
    if kind is tuple:
        return {"<tuple>": encoded(list(value))}
    if isinstance(value, Path):
        return {"<path>": str(value)}
    if kind is np.ndarray:
        return {"<array>": _encoded_array(value)}
    if pandas and kind is pandas.Series:
        return {"<series>": _encoded_series(value)}
    raise NotData


def restored(value: Any) -> Any:
    """A fresh copy of what was encoded. Other objects in `value` stay as they are."""
    try:
        return _decoded(value, lambda item: item)
    except (ValueError, TypeError, KeyError) as error:
        raise UsageError(f"A recorded argument is damaged ({error!r}). Pass it again.") from None


def is_same(one: Any, other: Any) -> bool:
    """Whether two settings hold the same items. An array is the same as a list of its items."""

    def items(item: Any) -> Any:
        return item.tolist() if hasattr(item, "tolist") else item

    def text(value: Any) -> str:  # As text, NaN equals itself.
        return json.dumps(_decoded(value, items), default=str, sort_keys=True)

    return one == other or text(one) == text(other)


def shown(value: Any) -> str:
    """For people. A long argument is named by its type and its digest."""
    if type(value) is dict and not _is_tagged(value):
        return "{" + ", ".join(f"{key!r}: {shown(item)}" for key, item in value.items()) + "}"
    if type(value) is tuple and any(type(item) is dict for item in value):  # The wrappers.
        return f"({', '.join(map(shown, value))})"
    given, text = restored(value), json.dumps(value, default=repr)
    if len(text) <= _LONGEST_SHOWN or not (_is_tagged(value) or type(value) is list):
        return repr(given)
    return f"<{type(given).__name__} #{hashlib.sha256(text.encode()).hexdigest()[:8]}>"


def _is_tagged(value: Any) -> bool:
    return type(value) is dict and len(value) == 1 and next(iter(value)) in _DECODERS


def _decoded(value: Any, convert: Callable[[Any], Any]) -> Any:
    if _is_tagged(value):
        [(tag, content)] = value.items()
        return convert(
            _DECODERS[tag](_decoded(content, convert if tag == "<tuple>" else lambda x: x))
        )
    if type(value) is dict:
        return {key: _decoded(item, convert) for key, item in value.items()}
    if type(value) in (list, tuple):
        return type(value)(_decoded(item, convert) for item in value)
    return value


def _encoded_array(array: np.ndarray) -> dict[str, Any]:
    if array.nbytes > MAX_ARRAY_BYTES or array.dtype.kind not in "biufcmMSUO":
        raise NotData
    if array.dtype.hasobject:
        data = encoded(array.ravel().tolist())
    else:
        data = base64.b64encode(array.tobytes()).decode()
    return {"dtype": array.dtype.str, "shape": list(array.shape), "data": data}


def _array(dtype: str, shape: list[int], data: Any) -> np.ndarray:
    if isinstance(data, list):
        return np.fromiter(data, object).reshape(shape)
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape).copy()


def _encoded_series(series: Any) -> dict[str, Any]:
    def column(values: Any) -> dict[str, Any]:
        dtype = str(values.dtype)
        if hasattr(values.dtype, "tz"):  # As counts since the epoch. The dtype names the zone.
            values = values.astype("int64")
        elif dtype.startswith("period"):
            values = values.astype(str)
        return {"data": np.asarray(values), "dtype": dtype, "name": values.name}

    index = series.index
    step = getattr(index, "freqstr", None) if index.dtype.kind in "mM" else None
    parts = {"values": column(series), "index": column(index), "step": step}
    if index.name is None and repr(index) == f"RangeIndex(start=0, stop={len(index)}, step=1)":
        parts["index"] = None
    try:
        copy = _series(**parts)
    except (ValueError, TypeError):
        raise NotData from None
    alike = [(one.dtype, one.index.dtype, one.index.names) for one in (copy, series)]
    if not copy.equals(series) or alike[0] != alike[1]:
        raise NotData
    return encoded(parts)


def _series(values: Any, index: Any, step: Any) -> Any:
    import pandas as pd

    labels = index and pd.Index(**index)
    if step:
        labels.freq = step
    return pd.Series(index=labels, **values)


_DECODERS: dict[str, Callable[[Any], Any]] = {
    "<tuple>": tuple,
    "<path>": Path,
    "<array>": lambda parts: _array(**parts),
    "<series>": lambda parts: _series(**parts),
}
