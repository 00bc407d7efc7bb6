"""Predict requests and their answers, as JSON."""

import itertools
import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.serving import limits
from tfrl.serving.compression import decompress
from tfrl.serving.limits import Refusal, RowSize
from tfrl.spaces import masks
from tfrl.spaces.interface import SIGNATURE, Interface
from tfrl.spaces.leaves import BadValue, Leaf

_WHOLE_NUMBERS: tuple[set[type], str] = {int}, "whole numbers, written as 1 and not 1.0"
_JSON_TYPES: dict[type, tuple[set[type], str]] = {
    np.float32: ({int, float}, "numbers"),
    np.bool_: ({bool, int}, "true and false, or 1 and 0"),
}


class Form(NamedTuple):
    """What one signature takes."""

    leaves: tuple[Leaf, ...]
    size: RowSize


class Request(NamedTuple):
    inputs: Arrays
    rows: int
    in_rows: bool  # It came as "instances", and is answered by "predictions".
    signature: str = SIGNATURE


def parse_request(
    body: bytes, encoding: str, interface: Interface, forms: Mapping[str, Form]
) -> Request:
    text = decompress(body, encoding, limits.MAX_BODY_BYTES)
    limits.check_body_bytes(len(text), " after decompression")
    document = _parse_json(text, forms[SIGNATURE].size)
    if not isinstance(document, dict) or ("instances" in document) == ("inputs" in document):
        raise Refusal(
            'The body must be a JSON object with exactly one of "instances" and "inputs".'
        )
    signature = document.get("signature_name") or SIGNATURE
    if not isinstance(signature, str) or signature not in forms:
        raise Refusal(
            f"Unknown signature_name {reprlib.repr(signature)}. Use {' or '.join(forms)}."
        )
    leaves = {leaf.name: leaf for leaf in forms[signature].leaves}
    if in_rows := "instances" in document:
        rows = [_by_name(row, leaves) for row in _batch(document["instances"], "instances")]
        columns = {name: [row[name] for row in rows] for name in leaves}
    else:
        columns = _by_name(document["inputs"], leaves)
    inputs = {name: _tensor(_batch(columns[name], name), leaf) for name, leaf in leaves.items()}
    sizes = {name: len(values) for name, values in inputs.items()}
    if len(set(sizes.values())) > 1:
        raise Refusal(f"The inputs must have equal batch sizes, not {sizes}.")
    limits.check_rows(max(sizes.values()), forms[signature].size)
    if masks.MASK in inputs:
        try:
            masks.refuse_dead_ends(interface.actions, inputs[masks.MASK])
        except BadValue as error:
            raise Refusal(f"In one row, {error}.") from None
    return Request(inputs, max(sizes.values()), in_rows, signature)


def answer(outputs: Arrays, in_rows: bool) -> bytes:
    return json.dumps(_answer_document(outputs, in_rows)).encode()


def _answer_document(outputs: Arrays, in_rows: bool) -> dict[str, Any]:
    for name, values in outputs.items():
        if not np.isfinite(values).all():
            raise Refusal(f"The input is so large that the output {name} is not finite.")
    columns = {name: values.tolist() for name, values in outputs.items()}
    key = "predictions" if in_rows else "outputs"
    if len(columns) == 1:  # A single output loses its name.
        return {key: next(iter(columns.values()))}
    if not in_rows:
        return {key: columns}
    return {
        key: [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]
    }


def _parse_json(text: bytes, size: RowSize) -> Any:
    try:
        if (encoding := json.detect_encoding(text)) != "utf-8":  # The check reads only UTF-8.
            text = text.decode(encoding).encode()
        limits.check_json(text, size)
        return json.loads(text.decode())
    except (ValueError, RecursionError) as error:
        raise Refusal(f"The body is not JSON: {error}.") from None


def _batch(values: Any, name: str) -> list[Any]:
    if not isinstance(values, list) or not values:
        raise Refusal(f"{name} must be a list with one entry for each observation.")
    return values


def _by_name(value: Any, leaves: dict[str, Leaf]) -> dict[str, Any]:
    if not isinstance(value, dict):
        if len(leaves) > 1:
            raise Refusal(f"This model has several inputs. Name them: {', '.join(leaves)}.")
        return dict.fromkeys(leaves, value)
    for name in value.keys() - leaves.keys():
        hint = suggestion(name[:100], leaves) or f" The inputs are: {', '.join(leaves)}."
        raise Refusal(f"Unknown input {reprlib.repr(name)}.{hint}")
    if missing := [name for name in leaves if name not in value]:
        raise Refusal(f"The input {missing[0]} is missing.")
    return value


def _tensor(rows: list[Any], leaf: Leaf) -> np.ndarray:
    """Checks shape and type first: NumPy would read true as 1, and pad numbers to text."""
    values = rows
    for axis, size in enumerate(leaf.shape, 1):
        if any(type(item) is not list or len(item) != size for item in values):
            raise Refusal(
                f"{leaf.name} has the wrong shape on axis {axis}. It takes a batch of "
                f"{list(leaf.shape)}, so one observation is {[1, *leaf.shape]}."
            )
        values = list(itertools.chain.from_iterable(values))
    found = set(map(type, values))
    if list in found:
        raise Refusal(f"{leaf.name} has too many axes. Its shape is a batch of {list(leaf.shape)}.")
    is_float = leaf.input_dtype is np.float32
    kinds, expected = _JSON_TYPES.get(leaf.input_dtype, _WHOLE_NUMBERS)
    if not found <= kinds:
        raise Refusal(
            f"{leaf.name} has the type {np.dtype(leaf.input_dtype)} and takes only {expected}."
        )
    try:
        array = np.array(values, np.float64 if is_float else np.int64)
        return leaf.cast(array.reshape(len(rows), *leaf.shape), leaf.input_dtype)
    except OverflowError:
        raise Refusal(f"{leaf.name} holds a number that is too large.") from None
    except BadValue as error:
        raise Refusal(f"{error}.") from None
