"""Reads and writes SavedModels, and converts them for TensorFlow Lite."""

import contextlib
import logging
import os
import re
import shutil
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.backend import hosting
from tfrl.backend.calls import Signature
from tfrl.backend.devices import Device
from tfrl.backend.libraries import CallableOptions, SavedModelLoader, saved_model_pb2, tf
from tfrl.common.errors import RunError, UsageError, import_extra
from tfrl.spaces.interface import SIGNATURE

_ONNX_OPSET = 18


def variables_read(function: Any) -> list[tf.Variable]:
    """In the order of their first use. That of `function.variables` differs between processes."""
    by_handle = {id(variable.handle): variable for variable in function.variables}
    return [by_handle[id(one)] for one in function.captured_inputs if id(one) in by_handle]


def save(signatures: dict[str, Any], folder: Path) -> None:
    """Saves functions and the variables that they read. Keras objects would only add time."""
    root = tf.Module()
    root.policy_variables = [x for one in signatures.values() for x in variables_read(one)]
    # TensorFlow silences absl while it saves, and then sets these to absl's verbosity.
    levels = {logger: logger.level for logger in map(logging.getLogger, (None, "absl"))}
    try:
        tf.saved_model.save(root, str(folder), signatures)
    except tf.errors.OpError as error:
        raise OSError(f"writing a SavedModel failed: {error.message}") from None
    finally:
        for logger, level in levels.items():
            logger.setLevel(level)


def load(folder: Path, device: Device) -> dict[str, Signature]:
    """Each signature by name."""
    with _reading(folder) as path, device.scope():
        if device.kind == "cpu":
            return _in_a_session(path, device)
        model = tf.saved_model.load(path)
        return {name: Signature.of(one, device) for name, one in model.signatures.items()}


def _in_a_session(path: str, device: Device) -> dict[str, Signature]:
    """As TensorFlow Serving runs it. A call costs a fifth of what an eager one does."""
    config = tf.compat.v1.ConfigProto(
        device_count={"GPU": 0},
        intra_op_parallelism_threads=device.threads,
        inter_op_parallelism_threads=-1,  # The caller's thread.
    )
    session = tf.compat.v1.Session(graph=tf.Graph(), config=config)
    saved = SavedModelLoader(path).load(session, [tf.saved_model.SERVING])

    def signature(inputs: dict[str, Any], outputs: dict[str, Any]) -> Signature:
        feed, fetch = ([one.name for one in some.values()] for some in (inputs, outputs))
        call = session._make_callable_from_options(CallableOptions(feed=feed, fetch=fetch))
        specs = {name: tf.TensorSpec(x.tensor_shape, x.dtype) for name, x in inputs.items()}
        return Signature(call, specs, outputs, device)

    return {
        name: signature(dict(one.inputs), dict(sorted(one.outputs.items())))
        for name, one in saved.signature_def.items()
        if not name.startswith("_")
    }


def variable_values(folder: Path, device: Device) -> list[np.ndarray]:
    """In the order in which the policy first reads them."""
    with _reading(folder) as path, device.scope():
        model = tf.saved_model.load(path)
        return [variable.numpy() for variable in variables_read(model.signatures[SIGNATURE])]


def signature_defs(folder: Path) -> dict[str, Any]:
    """As TensorFlow Serving's metadata gives them."""
    from google.protobuf.json_format import MessageToDict  # type: ignore[import-untyped]

    saved = saved_model_pb2.SavedModel.FromString((folder / "saved_model.pb").read_bytes())
    options = dict(preserving_proto_field_name=True, always_print_fields_with_no_presence=True)
    definitions = saved.meta_graphs[0].signature_def.items()
    return {name: MessageToDict(x, **options) for name, x in definitions if name[0] != "_"}


def to_lite(folder: Path) -> bytes:
    with _reading(folder) as path, hosting.quietly(), contextlib.redirect_stdout(sys.stderr):
        converter = tf.lite.TFLiteConverter.from_saved_model(path)
        try:
            return converter.convert()
        except Exception as error:  # The converter's own type is private.
            lacking = re.search(r"TF Select ops: .*", str(error))
            cause = lacking[0] if lacking else repr(error)[:300]
    raise RunError(
        f"TensorFlow Lite cannot hold this model ({cause}). Use a simpler torso. For float64 "
        "actions, convert the run or the saved agent, and not its export."
    )


class _Erfc:
    """gelu uses it, and ONNX has only Erf. tf2onnx finds the method by its name."""

    @classmethod
    def version_9(cls, graph: Any, node: Any, **_: Any) -> None:
        one = graph.make_const(f"{node.name}/one", np.array(1, np.float32))
        erf = graph.make_node("Erf", list(node.input))
        node.type = "Sub"
        graph.replace_inputs(node, [one.output[0], erf.output[0]])


def to_onnx(folder: Path) -> dict[str, Any]:
    """An ONNX model for each signature."""
    with hosting.quietly():
        convert = import_extra("tf2onnx.convert", "--format=onnx", "onnx")
    checker = import_extra("onnx.checker", "--format=onnx", "onnx")

    import_extra("tf2onnx.handler", "--format=onnx", "onnx").tf_op("Erfc")(_Erfc)

    def converted(signature: Any) -> Any:
        inputs = signature.structured_input_signature[1]
        specs = [tf.TensorSpec(spec.shape, spec.dtype, name) for name, spec in inputs.items()]
        function = tf.function(
            lambda *x: signature(**dict(zip(inputs, x, strict=True))), autograph=False
        )
        try:
            with hosting.quietly():
                model, _ = convert.from_function(function, specs, opset=_ONNX_OPSET)
            checker.check_model(model)
        except Exception as error:  # The converter has no type of its own.
            cause = str(error).strip().splitlines()[0][:300]
            raise RunError(f"ONNX cannot hold this model ({cause}). Use a simpler torso.") from None
        return model

    with _reading(folder) as path:
        saved = tf.saved_model.load(path)
    return {name: converted(signature) for name, signature in saved.signatures.items()}


@contextlib.contextmanager
def _reading(folder: Path) -> Iterator[str]:
    """Gives a path without wildcards, since TensorFlow takes it for a glob pattern."""
    try:
        if not set("*?[") & set(str(folder)):
            yield str(folder)
            return
        with tempfile.TemporaryDirectory() as scratch:
            yield str(shutil.copytree(folder, os.path.join(scratch, "model")))
    except Exception as error:  # TensorFlow raises a dozen types for a damaged file.
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
        raise UsageError(
            f"{folder} is damaged ({cause}). Write it again with tfrl.export."
        ) from None
