"""Lets functions that compute the same thing share their compiled code.

TensorFlow keeps what XLA compiled, some 15 MB for each agent, until the process ends, and knows a
function only by its name. So the first function with a given graph stands in for all later ones,
each of which calls it on its own variables.
"""

import hashlib
from typing import Any

from tfrl.backend.libraries import eager_context

_ONLY_NAMES = ("_class", "_user_specified_name", "shared_name")
_first_with_graph: dict[bytes, Any] = {}


def shared_code(traced: Any) -> Any:
    return _first_with_graph.setdefault(_digest(traced.name.decode()), traced.inference_fn)


def _digest(function_name: str) -> bytes:
    """Of a function's graph, with positions in place of names, which hold running numbers."""
    function = eager_context.context().get_function_def(function_name)
    arguments, nodes = function.signature.input_arg, function.node_def
    position = {item.name: index for index, item in enumerate([*arguments, *nodes])}

    def source(reference: str) -> tuple[int, str]:
        name, _, output = reference.removeprefix("^").partition(":")
        return position[name], output

    parts: list[Any] = [
        [(one.type, _attributes(function.arg_attr[i].attr)) for i, one in enumerate(arguments)],
        [source(function.ret[output.name]) for output in function.signature.output_arg],
        sorted(map(source, function.control_ret.values())),
    ]
    for node in nodes:
        data = [source(one) for one in node.input if not one.startswith("^")]
        control = sorted(source(one) for one in node.input if one.startswith("^"))
        parts.append((node.op, node.device, data, control, _attributes(node.attr)))
    return hashlib.sha256(repr(parts).encode()).digest()


def _attributes(attributes: Any) -> list[tuple[str, Any]]:
    def content(value: Any) -> Any:
        functions = [value.func] if value.HasField("func") else value.list.func
        return [_digest(f.name) for f in functions] or value.SerializeToString(deterministic=True)

    return [(key, content(attributes[key])) for key in sorted(attributes) if key not in _ONLY_NAMES]
