"""A policy's monitor, for one episode at a time."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.calibration.transitions import EVIDENCE, Step, Transitions
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces.leaves import BadValue


class Monitor:
    """Get one from `Policy.monitor`. Once `alarm` is True, it stays so until `reset`."""

    alarm: bool
    surprise: float  # The last step's rank among healthy steps, from 0 to 1.

    def __init__(self, function: Callable[[Arrays], Arrays], transitions: Transitions) -> None:
        self._function, self._transitions = function, transitions
        self.reset()

    def reset(self) -> None:
        """Starts an episode."""
        self.alarm, self.surprise = False, 0.0
        self._evidence = np.zeros((1, self._transitions.evidence.size), np.float32)

    def update(self, observation: Any, action: Any, next_observation: Any) -> bool:
        """Takes one step of the environment, and returns `alarm`."""
        if next_observation is None:  # A terminal step may have none.
            return self.alarm
        try:
            step = self._transitions.of_one_step(observation, action, next_observation)
        except BadValue as error:
            raise UsageError(f"update takes one step, but {error}.") from None
        outputs = self._function(step | {EVIDENCE: self._evidence})
        self._evidence = outputs["next_evidence"]
        self.alarm, self.surprise = bool(outputs["alarm"][0]), float(outputs["surprise"][0])
        return self.alarm


def first_alarms(
    function: Callable[[Arrays], Arrays], transitions: Transitions, played: Sequence[Sequence[Step]]
) -> list[int | None]:
    """Follows whole episodes side by side, and gives the step of each one's first alarm."""
    episodes = [transitions.of_played(steps) for steps in played]
    found: list[int | None] = [None] * len(episodes)
    evidence, step = np.zeros((len(episodes), transitions.evidence.size), np.float32), 0
    lengths = np.array([len(next(iter(episode.values()), ())) for episode in episodes])
    while playing := np.flatnonzero(lengths > step).tolist():
        inputs = arrays.stack([{k: x[step] for k, x in episodes[i].items()} for i in playing])
        outputs, step = function(inputs | {EVIDENCE: evidence[playing]}), step + 1
        evidence[playing] = outputs["next_evidence"]
        for index in itertools.compress(playing, outputs["alarm"]):
            found[index], lengths[index] = step, 0
    return found
