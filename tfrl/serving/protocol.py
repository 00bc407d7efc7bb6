"""Predict requests and their answers, as JSON."""

import itertools
import json
import reprlib
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.api.export_spec import ExportSpec, rows_in
from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.serving import limits
from tfrl.serving.limits import Refusal, RowSize
from tfrl.spaces.interface import SIGNATURE, STATE
from tfrl.spaces.leaves import BadValue, Leaf

_WHOLE_NUMBERS: tuple[set[type], str] = {int}, "whole numbers, written as 1 and not 1.0"
_JSON_TYPES: dict[type, tuple[set[type], str]] = {
    np.float32: ({int, float}, "numbers"),
    np.bool_: ({bool, int}, "true and false"),
}


class Request(NamedTuple):
    inputs: Arrays
    rows: int
    in_rows: bool  # It came as "instances", and is answered by "predictions".
    signature: str = SIGNATURE
    items: int = 1  # In the sets of one row, padding included.
    by_column: bool = False  # It named a table's columns, and not the export's tensors.


def parse_request(
    body: bytes, encoding: str, spec: ExportSpec, sizes: Mapping[str, RowSize]
) -> Request:
    text = limits.decompress(body, encoding, limits.MAX_BODY_BYTES)
    limits.check_body_bytes(len(text), " after decompression")
    document = _parse_json(text, sizes[SIGNATURE])
    if not isinstance(document, dict) or ("instances" in document) == ("inputs" in document):
        raise Refusal(
            'The body must be a JSON object with exactly one of "instances" and "inputs".'
        )
    signature = document.get("signature_name") or SIGNATURE
    if not isinstance(signature, str) or signature not in sizes:
        raise Refusal(
            f"Unknown signature_name {reprlib.repr(signature)}. Use {' or '.join(sizes)}."
        )
    in_rows = "instances" in document
    given = _batch(document["instances"], "instances") if in_rows else [document["inputs"]]
    leaves = {leaf.name: leaf for leaf in spec.inputs[signature]}
    by_column = _names_columns(given[0], in_rows, spec)
    if by_column:  # Columns that the policy does not read may come and go.
        names = [x for x in given[0] if all(isinstance(row, dict) and x in row for row in given)]
    else:
        names = [*leaves]
        given = [_by_name(one, names) for one in given]
    columns = {name: [row[name] for row in given] for name in names} if in_rows else given[0]
    try:
        inputs = spec.of_table(columns, signature) if by_column else {}
        for name in (name for name in leaves if name not in inputs):
            inputs[name] = _tensor(_batch(columns.get(name), name), leaves[name])
        counts = {name: len(values) for name, values in inputs.items()}
        if len(set(counts.values())) > 1 or not (rows := rows_in(inputs)):
            raise Refusal(f"The inputs must have equal batch sizes, above 0, not {counts}.")
        items = max(1, sum(inputs[x.name].shape[1] for x in leaves.values() if x.is_ragged))
        limits.check_rows(rows, sizes[signature].times(items))
        spec.check_choices(inputs)
        if STATE in inputs:
            spec.check_state(inputs[STATE])
    except BadValue as error:
        raise Refusal(f"In the request, {error}.") from None
    return Request(inputs, rows, in_rows, signature, items, by_column)


def answer(outputs: Arrays, in_rows: bool) -> bytes:
    document: Any = {name: values.tolist() for name, values in outputs.items()}
    if len(outputs) == 1:  # A single output loses its name.
        (document,) = document.values()
    elif in_rows:
        rows = zip(*document.values(), strict=True)
        document = [dict(zip(outputs, row, strict=True)) for row in rows]
    return json.dumps({"predictions" if in_rows else "outputs": document}).encode()


def _names_columns(first: Any, in_rows: bool, spec: ExportSpec) -> bool:
    """A column may have a tensor's name, and then the shape tells the two apart."""
    if spec.columns is None:
        return False
    if not isinstance(first, dict):
        if spec.observes_categories:
            raise Refusal(f"Name this model's columns: {', '.join(spec.columns.observation)}.")
        return False
    leaf = spec.interface.observations.leaves[0]
    if leaf.name not in first or leaf.name not in spec.columns.observation:
        return leaf.name not in first
    cell = first[leaf.name]
    cell = cell[0] if not in_rows and isinstance(cell, list) and cell else cell
    return bool(leaf.shape) and not isinstance(cell, list)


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


def _by_name(value: Any, names: list[str]) -> dict[str, Any]:
    if not isinstance(value, dict):
        if len(names) > 1:
            raise Refusal(f"This model has several inputs. Name them: {', '.join(names)}.")
        return dict.fromkeys(names, value)
    for name in value.keys() - names:
        hint = suggestion(name[:100], names) or f" The inputs are: {', '.join(names)}."
        raise Refusal(f"Unknown input {reprlib.repr(name)}.{hint}")
    if missing := [name for name in names if name not in value]:
        raise Refusal(f"The input {missing[0]} is missing.")
    return value


def _tensor(rows: list[Any], leaf: Leaf) -> np.ndarray:
    """Checks shape and type first: NumPy would read true as 1, and pad numbers to text."""
    values, shape = rows, list(leaf.shape)
    if leaf.is_ragged:
        shape.insert(0, len(rows[0]) if type(rows[0]) is list else 1)
    for axis, size in enumerate(shape, 1):
        if any(type(item) is not list or len(item) != size for item in values):
            hint = " Pad every list to one length." * (leaf.is_ragged and axis == 1)
            raise Refusal(
                f"{leaf.name} has the wrong shape on axis {axis}. It takes a batch of "
                f"{shape}, so one observation is {[1, *shape]}.{hint}"
            )
        values = list(itertools.chain.from_iterable(values))
    found = set(map(type, values))
    if list in found:
        raise Refusal(f"{leaf.name} has too many axes. Its shape is a batch of {shape}.")
    is_float = leaf.input_dtype is np.float32
    kinds, expected = _JSON_TYPES.get(leaf.input_dtype, _WHOLE_NUMBERS)
    if not found <= kinds:
        raise Refusal(
            f"{leaf.name} has the type {np.dtype(leaf.input_dtype)} and takes only {expected}."
        )
    try:
        array = np.array(values, np.float64 if is_float else np.int64)
        return leaf.cast(array.reshape(len(rows), *shape), leaf.input_dtype)
    except OverflowError:
        raise Refusal(f"{leaf.name} holds a number that is too large.") from None
