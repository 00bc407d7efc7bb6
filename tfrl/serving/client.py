"""A served model as a `Policy`."""

import contextlib
import functools
import json
import threading
import urllib.parse
from http.client import HTTPConnection, HTTPException, HTTPSConnection, InvalidURL
from typing import Any

import numpy as np

from tfrl.api.export_spec import ExportSpec
from tfrl.api.policy import Policy
from tfrl.calibration.monitor import EVIDENCE, MONITOR
from tfrl.common.arrays import Arrays
from tfrl.common.errors import RunError, UsageError, check_format
from tfrl.envs.factory import find_env
from tfrl.spaces.interface import SIGNATURE, STATE, Interface
from tfrl.spaces.masks import MASK
from tfrl.storage import exports, migrations

_TIMEOUT_SECONDS = 60


def connect(url: str, env: str | None, env_kwargs: dict[str, Any]) -> Policy:
    """TensorFlow Serving does not pass on an export's record, so there `env` gives the spaces."""
    model = _ServedModel(url)
    try:
        metadata = model.call("/metadata")["metadata"]
        record = metadata.get("tfrl")
    except (RunError, KeyError, TypeError) as error:
        raise UsageError(
            f"{error} A model's URL is like http://HOST:8501/v1/models/NAME."
        ) from None
    if record:
        check_format(f"The model at {url}", record["format_version"], exports.FORMAT_VERSION)
        record = migrations.export_record(record)
    elif env is None:
        raise UsageError(f"{url} does not say which environment its model plays. Add --env.")
    else:
        with contextlib.closing(find_env(env, env_kwargs).make()) as probe:
            record = Interface.of(probe).record() | {"env": None, "evaluation": {}}
        record |= _further_inputs(metadata)
    spec = ExportSpec(record)
    actions = {leaf.name: leaf for leaf in spec.transitions.actions}

    def predict(signature: str, inputs: Arrays) -> Arrays:
        lists = {name: values.tolist() for name, values in inputs.items()}
        outputs = model.call(":predict", {"signature_name": signature, "inputs": lists})["outputs"]
        named = outputs if isinstance(outputs, dict) else {next(iter(actions)): outputs}
        if spec.columns and spec.chooses_categories and signature == SIGNATURE:
            names = spec.columns.action  # A `Policy` wants the export's own indices.
            cells = {name: named.pop(name if len(names) > 1 else "action") for name in names}
            named |= spec.columns.action_inputs(cells, spec.transitions.actions)
        return {
            name: np.array(x, actions[name].space.dtype if name in actions else np.float32)
            for name, x in named.items()
        }

    return Policy({name: functools.partial(predict, name) for name in spec.inputs}, record)


def _further_inputs(metadata: dict[str, Any]) -> dict[str, Any]:
    """What a record would say of a mask, a state and a monitor, from the signatures."""
    signatures = metadata.get("signature_def", {}).get("signature_def", {})

    def width(signature: str, name: str) -> int:
        tensor = signatures.get(signature, {}).get("inputs", {}).get(name)
        return int(tensor["tensor_shape"]["dim"][1]["size"]) if tensor else 0

    monitor = (
        {MONITOR: {"evidence_size": width(MONITOR, EVIDENCE)}} if MONITOR in signatures else {}
    )
    return {MASK: bool(width(SIGNATURE, MASK)), "state_size": width(SIGNATURE, STATE)} | monitor


class _ServedModel:
    def __init__(self, url: str) -> None:
        self._url, self._lock = url, threading.Lock()
        try:
            parts = urllib.parse.urlsplit(url)
            kind = HTTPSConnection if parts.scheme == "https" else HTTPConnection
            self._connection = kind(parts.hostname or "", parts.port, timeout=_TIMEOUT_SECONDS)
        except (ValueError, InvalidURL) as error:
            raise UsageError(f"{url} is not a URL: {error}.") from None
        self._path = parts.path.rstrip("/").removesuffix(":predict")

    def call(self, verb: str, document: object = None) -> Any:
        body = None if document is None else json.dumps(document).encode()
        method = "POST" if body else "GET"
        try:
            with self._lock:  # A connection carries one request at a time.
                self._connection.request(
                    method, self._path + verb, body, {"Content-Type": "application/json"}
                )
                response = self._connection.getresponse()
                text = response.read().decode(errors="replace")
            if response.status == 200:
                return json.loads(text)
        except (OSError, ValueError, HTTPException) as error:
            raise RunError(f"{self._url} gave no usable answer: {error}.") from None
        raise RunError(f"{self._url} answered {response.status}: {text[:300]!r}.")
