"""What is measured of a finished policy: its intervals and its monitor."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.backend import tf
from tfrl.backend.devices import Device
from tfrl.calibration import intervals
from tfrl.calibration.monitor_graph import MonitorGraph
from tfrl.common.arrays import Arrays
from tfrl.spaces.interface import Interface


class Calibration:
    """It holds only for the weights of one moment, so further learning clears it."""

    def __init__(self, interface: Interface, device: Device) -> None:
        self._interface, self._device = interface, device
        with device.scope():
            self.interval_weights = tf.Variable(intervals.UNCALIBRATED, trainable=False)
        self.moment: list[int] | None = None  # In steps and in updates.
        self.monitor: MonitorGraph | None = None
        self.figures: dict[str, Any] = {}  # For the export's record, and for the summary.

    def clear(self) -> None:
        if self.moment is not None:
            self.moment, self.monitor, self.figures = None, None, {}
            self.interval_weights.assign(intervals.UNCALIBRATED)

    def set_intervals(self, episodes: Sequence[intervals.Outcomes], gamma: float) -> None:
        episodes = [episode for episode in episodes if len(episode.earned)]
        if len(episodes) >= intervals.FEWEST_EPISODES:
            weights, figures = intervals.calibrate(episodes)
            self.interval_weights.assign(weights)
            self.figures["intervals"] = {
                "calibrated": True,
                "gamma": gamma,
                "episodes": len(episodes),
            } | figures

    def set_monitor(
        self, steps: Arrays, healthy: Sequence[Arrays], source: str, seed: int, execution: str
    ) -> None:
        """The models learn from `steps`. `source` says where the `healthy` episodes came from."""
        self.monitor = monitor = self._new_monitor(seed)
        monitor.fit(steps, execution)
        monitor.set_limits(healthy)
        size = monitor.transitions.inputs[-1].size
        self.figures["monitor"] = {
            "evidence_size": size,
            "episodes": len(healthy),
            "source": source,
        }

    def state(self) -> dict[str, Any]:
        variables = self.monitor.variables if self.monitor else {}
        return {
            "moment": self.moment,
            "figures": self.figures,
            "interval_weights": self.interval_weights.numpy(),
            "monitor": {name: np.asarray(variable.numpy()) for name, variable in variables.items()},
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        if state:
            self.moment, self.figures = state["moment"], state["figures"]
            self.interval_weights.assign(state["interval_weights"])
            self.monitor = self._new_monitor(0) if state["monitor"] else None
            for name, variable in self.monitor.variables.items() if self.monitor else ():
                variable.assign(state["monitor"][name])

    def _new_monitor(self, seed: int) -> MonitorGraph:
        return MonitorGraph(self._interface, self._device, seed)
