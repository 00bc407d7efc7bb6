"""Calls traced functions without TensorFlow's matching of arguments to the signature.

So shapes are the caller's to check. Functions with equal graphs share their compiled code.
"""

import contextlib
import hashlib
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from tfrl.backend.devices import Device
from tfrl.backend.libraries import eager_context, eager_executor, tapes, tf, xla_ops
from tfrl.common import arrays
from tfrl.common.arrays import Arrays

_ONLY_NAMES = ("_class", "_user_specified_name", "shared_name")
_first_with_graph: dict[bytes, Any] = {}


class Signature:
    """A function from named tensors to named tensors, on NumPy arrays."""

    def __init__(
        self,
        call: Callable[..., Sequence[np.ndarray]],
        inputs: Mapping[str, tf.TensorSpec],
        outputs: Iterable[str],
        device: Device,
    ) -> None:
        """`call` takes and gives arrays in the order of `inputs` and of `outputs`."""
        self._call, self._outputs = call, list(outputs)
        self._dtypes = {name: spec.dtype.as_numpy_dtype for name, spec in inputs.items()}
        self._pads = device.pads_lone_images and any(x.shape.rank >= 3 for x in inputs.values())

    @classmethod
    def of(cls, function: Any, device: Device) -> "Signature":
        """From a concrete function."""
        direct = _direct(function.inference_fn, function.captured_inputs)

        def call(*values: np.ndarray) -> list[np.ndarray]:
            with device.scope():
                return [result.numpy() for result in direct(*map(tf.constant, values))]

        inputs = dict(sorted(function.structured_input_signature[1].items()))
        return cls(call, inputs, sorted(function.structured_outputs), device)

    def __call__(self, inputs: Arrays) -> Arrays:
        if self._pads and len(next(iter(inputs.values()))) == 1:
            outputs = self(arrays.each(lambda x: np.repeat(x, 2, axis=0), inputs))
            return arrays.each(lambda x: x[:1], outputs)
        values = [np.asarray(inputs[name], dtype) for name, dtype in self._dtypes.items()]
        return dict(zip(self._outputs, self._call(*values), strict=True))


def compiled(
    function: Callable[..., tf.Tensor], specs: list[tf.TensorSpec], execution: str
) -> Callable[..., tf.Tensor]:
    """Traces a function from tensors to one tensor now, unless `execution` is eager."""
    if execution == "eager":
        return function
    call, _ = _traced(function, specs, execution)
    return lambda *tensors: call(*tensors)[0]


def compiled_nests(
    function: Callable[..., Any], examples: Sequence[Any], execution: str
) -> Callable[..., Any]:
    """As `compiled`, for nests of tensors like `examples`. It gives a nest."""
    specs = tf.nest.map_structure(tf.TensorSpec.from_tensor, examples)
    call, form = _traced(function, specs, execution)
    return lambda *nests: tf.nest.pack_sequence_as(form, call(*tf.nest.flatten(nests)))


def scan(step: Callable[[tf.Tensor, Any], tuple[Any, Any]], carried: Any, count: int) -> Any:
    """Loops `carried, outputs = step(index, carried)`. Gives the last, and the outputs stacked."""
    traced = tf.function(step, autograph=False).get_concrete_function(tf.constant(0), carried)
    form = traced.structured_outputs[1]

    def body(index: tf.Tensor, carried: Any, stacks: list[tf.TensorArray]) -> Any:
        carried, outputs = traced(index, carried)
        pairs = zip(stacks, tf.nest.flatten(outputs), strict=True)
        return index + 1, carried, [stack.write(index, x) for stack, x in pairs]

    stacks = [tf.TensorArray(x.dtype, count, element_shape=x.shape) for x in tf.nest.flatten(form)]
    _, carried, stacks = tf.while_loop(
        lambda index, *_: index < count, body, (0, carried, stacks), parallel_iterations=1
    )
    stacked = [tf.ensure_shape(x.stack(), [count, *x.element_shape]) for x in stacks]
    return carried, tf.nest.pack_sequence_as(form, stacked)


def op_that_xla_lacks(function: Callable[..., Any], *arguments: Any) -> str | None:
    """Or whatever else keeps XLA from taking the function. Nothing is compiled to find out."""
    try:
        traced = tf.function(function, jit_compile=True, autograph=False)
        traced.experimental_get_compiler_ir(*arguments)(stage="hlo_serialized")
    except (ValueError, tf.errors.OpError) as error:
        named = re.search(r"No registered '(\w+)' OpKernel", str(error))
        return named[1] if named else str(error).strip().splitlines()[0]
    return None


def scratch_graph() -> contextlib.AbstractContextManager[Any]:
    """Ops made in it never run, so TensorFlow does not start and can still be configured."""
    return tf.__internal__.FuncGraph("scratch").as_default()


def named_leaves(name: str, nest: Any) -> list[tuple[str, Any]]:
    """Each leaf of a nest, with a name such as `name['stock'][0]`."""
    pairs = zip(tf.__internal__.nest.yield_flat_paths(nest), tf.nest.flatten(nest), strict=True)
    return [(name + "".join(f"[{key!r}]" for key in path), leaf) for path, leaf in pairs]


def _traced(function: Callable[..., Any], specs: Sequence[Any], execution: str) -> tuple[Any, Any]:
    """A call on flat tensors, and the form of the function's outputs."""
    is_xla = execution == "xla"
    traced = tf.function(function, jit_compile=is_xla, autograph=False).get_concrete_function(
        *specs
    )
    code = _shared_code(traced) if is_xla else traced.inference_fn
    return _direct(code, traced.captured_inputs), traced.structured_outputs


def _direct(code: Any, captured: list[tf.Tensor]) -> Callable[..., list[tf.Tensor]]:
    """`code.call_flat`, without its work for gradient tapes and for calls inside a graph."""
    context, outputs = eager_context.context(), len(code.function_type.flat_outputs)
    return lambda *tensors: context.call_function(code.name, [*tensors, *captured], outputs)


def as_argument(value: int) -> tf.Tensor:
    """An int64 that a traced function takes as an argument, so that its code does not hold it."""
    with tf.init_scope():  # TensorFlow would inline a tensor of up to 128 elements.
        repeated = tf.constant(np.full(129, value))
    return repeated[0]


def barrier(x: tf.Tensor) -> tf.Tensor:
    """Gives `x`, which XLA must work out as it is written. Only XLA can run this."""
    return xla_ops.xla_optimization_barrier([x])[0]


def own_gradient(function: Callable[..., tuple[tf.Tensor, Any]]) -> Callable[..., tf.Tensor]:
    """As `tf.custom_gradient`, for tapes alone.

    That one registers each use for ever under a new name, so no graph would be freed or shared.
    """

    def recorded(*inputs: tf.Tensor) -> tf.Tensor:
        with tapes.stop_recording():
            output, gradients = function(*inputs)
        tapes.record_operation(
            function.__name__,
            [output],
            list(inputs),
            lambda above: gradients(tf.convert_to_tensor(above)),
        )
        return output

    return recorded


class Background:
    """Runs calls in order on a thread of TensorFlow's own, which needs no interpreter lock."""

    def __init__(self) -> None:
        self._executor = eager_executor.new_executor(enable_async=True)

    @contextlib.contextmanager
    def queueing(self) -> Iterator[None]:
        """Within this context a call returns at once. Reading its result waits for it."""
        context = eager_context.context()
        usual, context.executor = context.executor, self._executor
        try:
            yield
        finally:
            context.executor = usual

    def wait(self) -> None:
        self._executor.wait()


def _shared_code(traced: Any) -> Any:
    """The first function with this graph, which each later one calls on its own variables.

    TensorFlow keeps what XLA compiled until the process ends, and knows a function only by name.
    """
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
