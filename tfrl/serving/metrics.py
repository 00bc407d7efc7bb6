"""What the server counts, for Prometheus."""

import numpy as np
import prometheus_client as prometheus

from tfrl.calibration.transitions import EVIDENCE
from tfrl.common.arrays import Arrays
from tfrl.serving.protocol import Request
from tfrl.serving.versions import Versions

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 1, 5)
_RANKS = (0.25, 0.5, 0.75, 0.9, 0.95, 0.99)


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
