"""Exports as one file, for ONNX Runtime or LiteRT. Reading them needs no TensorFlow."""

import base64
import io
import json
import threading
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from tfrl.backend.devices import open_device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError, check_format, import_extra
from tfrl.common.process import available_cores
from tfrl.spaces.interface import SIGNATURE
from tfrl.storage import atomic, exports, migrations

Signatures = dict[str, Callable[[Arrays], Arrays]]
_RECORD = "tfrl.json"  # An entry of an ONNX file's metadata, or of a Lite file's archive.


def convert(model: Path, path: Path, kind: str) -> None:
    """From a SavedModel to `onnx` or `tflite`."""
    from tfrl.backend import saved_models

    record = json.dumps(exports.read_record(model))
    if kind == "onnx":  # It has one graph to a file, so other signatures ride in its metadata.
        graphs = saved_models.to_onnx(model)
        policy = graphs.pop(SIGNATURE)
        policy.metadata_props.add(key=_RECORD, value=record)
        for name, graph in graphs.items():
            policy.metadata_props.add(key=name, value=base64.b64encode(graph.SerializeToString()))
        content = io.BytesIO(policy.SerializeToString())
    else:  # Lite's own way to attach a file is a zip archive after the model.
        content = io.BytesIO(saved_models.to_lite(model))
        with zipfile.ZipFile(content, "a") as archive:
            archive.writestr(zipfile.ZipInfo(_RECORD), record)
    atomic.write_file(path, content.getvalue(), own_file)


def own_file(path: Path) -> list[Path]:
    content = path.read_bytes() if path.is_file() else b""
    has_a_record = _RECORD.encode() in content and b'"format_version"' in content
    return [path] if has_a_record or migrations.is_unmarked_lite_file(content) else []


def load_any(path: Path, device: str) -> tuple[Signatures, dict[str, Any]]:
    """From one file, or from the SavedModel that a folder means."""
    if path.is_file():
        if device == "gpu":
            raise UsageError(f"{path} runs on the CPU. For a GPU, load the SavedModel.")
        return load(path)
    found = exports.find_model(path)
    record, opened = exports.read_record(found), open_device(device)
    from tfrl.backend import saved_models

    return dict(saved_models.load(found, opened)), record


def load(path: Path) -> tuple[Signatures, dict[str, Any]]:
    content = path.read_bytes()
    try:
        signatures, text = (_load_lite if content[4:8] == b"TFL3" else _load_onnx)(content)
        record = json.loads(text)
    except UsageError:
        raise
    except Exception as error:  # Each runtime has its own types for a damaged file.
        raise UsageError(
            f"{path} is not a whole tfrl export with a record of its spaces ({error!r:.200}). "
            "Write it again with tfrl.export."
        ) from None
    check_format(f"The export {path}", record.get("format_version"), exports.FORMAT_VERSION)
    return signatures, migrations.export_record(record)


def _load_onnx(content: bytes) -> tuple[Signatures, str]:
    runtime = import_extra("onnxruntime", "Loading an ONNX file", "onnx")

    options = runtime.SessionOptions()
    options.intra_op_num_threads = available_cores()  # It would count the host's.

    def open_session(model: bytes) -> Any:
        return runtime.InferenceSession(model, options, providers=["CPUExecutionProvider"])

    def as_function(session: Any) -> Callable[[Arrays], Arrays]:
        names = [output.name for output in session.get_outputs()]
        return lambda inputs: dict(zip(names, session.run(names, inputs), strict=True))

    policy = open_session(content)
    metadata = dict(policy.get_modelmeta().custom_metadata_map)
    record = metadata.pop(_RECORD)
    others = {
        name: open_session(base64.b64decode(metadata[name]))
        for name in metadata.keys() & json.loads(record)
    }
    return {name: as_function(x) for name, x in ({SIGNATURE: policy} | others).items()}, record


def _load_lite(content: bytes) -> tuple[Signatures, str]:
    lite = import_extra("ai_edge_litert.interpreter", "Loading a Lite file", "lite")
    record = zipfile.ZipFile(io.BytesIO(content)).read(_RECORD).decode()
    interpreter, lock = lite.Interpreter(model_content=content), threading.Lock()

    def as_function(runner: Any) -> Callable[[Arrays], Arrays]:
        def call(inputs: Arrays) -> Arrays:
            with lock:  # An interpreter has one set of tensors for all its callers.
                return dict(runner(**inputs))

        return call

    names = interpreter.get_signature_list()
    return {name: as_function(interpreter.get_signature_runner(name)) for name in names}, record
