"""What the server records: metrics for Prometheus, and an optional log of requests."""

import json
import logging.handlers
import time
from pathlib import Path

import numpy as np
import prometheus_client as prometheus

from tfrl.calibration.monitor import EVIDENCE
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.serving.protocol import Request
from tfrl.serving.versions import Versions

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_RANKS = (0.25, 0.5, 0.75, 0.9, 0.95, 0.99)
_LOG_FORMAT = 1
_START = b'{"tfrl_request_log": '
_MOST_NUMBERS = 10_000  # A larger request is logged without its values, which would hold others up.


class Metrics:
    def __init__(self, versions: Versions) -> None:
        self.registry = registry = prometheus.CollectorRegistry()
        prometheus.ProcessCollector(registry=registry)

        def counter(name: str, meaning: str, *labels: str) -> prometheus.Counter:
            return prometheus.Counter(f"tfrl_{name}", meaning, labels, registry=registry)

        def histogram(name: str, meaning: str, buckets: tuple[float, ...]) -> prometheus.Histogram:
            return prometheus.Histogram(f"tfrl_{name}", meaning, buckets=buckets, registry=registry)

        self._requests = counter("requests", "Predict requests.")
        self._errors = counter("errors", "Requests that failed, by HTTP status.", "status")
        self._alarms = counter("alarms", "Episodes in which the monitor raised its alarm.")
        self._seconds = histogram(
            "request_seconds", "From a request's start to its answer.", _SECONDS
        )
        self.batch_rows = histogram(
            "batch_rows", "Rows in one prediction.", tuple(2**n for n in range(13))
        )
        self._ranks = {
            name: histogram(name, f"The output {name}, of each row.", _RANKS)
            for name in ("novelty", "surprise")
        }
        version = prometheus.Gauge(
            "tfrl_model_version", "The newest version served.", registry=registry
        )
        version.set_function(lambda: max(versions.loaded, default=np.nan))

    def request_ended(self, seconds: float) -> None:
        self._requests.inc()
        self._seconds.observe(seconds)

    def failed(self, status: int) -> None:
        self._errors.labels(status).inc()

    def answered(self, request: Request, outputs: Arrays) -> None:
        for name in self._ranks.keys() & outputs.keys():
            for rank in outputs[name].tolist():
                self._ranks[name].observe(rank)
        if "alarm" in outputs:  # The last entry of the evidence holds an earlier alarm.
            self._alarms.inc(int((outputs["alarm"] & (request.inputs[EVIDENCE][:, -1] < 1)).sum()))


class RequestLog:
    """JSON lines, in two files of bounded size."""

    def __init__(self, path: Path, most_bytes: int) -> None:
        try:
            for one in (path, path.with_name(f"{path.name}.1")):
                if one.exists() and not _is_ours(one):
                    raise UsageError(f"{one} exists and is not a request log. Choose another name.")
            self._file = logging.handlers.RotatingFileHandler(
                path, maxBytes=most_bytes // 2, backupCount=1, encoding="utf-8"
            )
        except OSError as error:
            raise UsageError(f"Cannot write {path}: {error.strerror}.") from None

    def add(self, version: int, request: Request, outputs: Arrays) -> None:
        entry = {"tfrl_request_log": _LOG_FORMAT, "time": time.time(), "version": version}
        named = {"inputs": request.inputs, "outputs": outputs}
        details: dict[str, object] = {"signature": request.signature, "rows": request.rows}
        if sum(x.size for some in named.values() for x in some.values()) <= _MOST_NUMBERS:
            details |= {
                key: {k: x.tolist() for k, x in some.items()} for key, some in named.items()
            }
        self._file.handle(logging.makeLogRecord({"msg": json.dumps(entry | details)}))


def _is_ours(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_START)) in (_START, b"")
