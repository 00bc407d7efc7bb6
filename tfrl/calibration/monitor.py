"""What an export's `monitor` signature takes, and how it is called. This needs no TensorFlow."""

import dataclasses
import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.envs.steps import Move
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue, Leaf
from tfrl.spaces.observations import Observations
from tfrl.spaces.structure import name_for

MONITOR, EVIDENCE, NEXT = "monitor", "evidence", "next_"
MOST_FEATURES = 1_024
FEWEST_HEALTHY_EPISODES = 4


def check_monitor_settings(interface: Interface, calibration_episodes: int | None) -> None:
    """Refuses, before training, a monitor that could not be fitted after it."""
    leaves = interface.observations.leaves
    if unfit := [x.name for x in leaves if x.picture or x in interface.observations.sets]:
        raise UsageError(
            f"monitor cannot work here: it predicts each next observation, and {unfit[0]} "
            "is a picture, a board or a set. Remove monitor."
        )
    features = sum(sum(count for _, count in leaf.categories) or leaf.size for leaf in leaves)
    if features > MOST_FEATURES:
        raise UsageError(
            f"monitor cannot work here: an observation has {features:,} numbers and category "
            f"values, over the limit of {MOST_FEATURES:,}. Remove monitor."
        )
    if calibration_episodes in range(FEWEST_HEALTHY_EPISODES):
        raise UsageError(f"monitor needs at least {FEWEST_HEALTHY_EPISODES} calibration_episodes.")


class Transitions:
    """The signature's inputs: a step, and the evidence from the steps before it."""

    def __init__(self, interface: Interface, evidence_size: int = 0) -> None:
        self.observations = interface.observations.leaves
        self.actions = tuple(
            dataclasses.replace(leaf, name=name_for("action", leaf.path))
            for leaf in Observations(interface.actions.space).leaves
        )
        following = (dataclasses.replace(x, name=NEXT + x.name) for x in self.observations)
        self.leaves = (*self.observations, *self.actions, *following)
        self.evidence = Leaf(EVIDENCE, spaces.Box(0, np.inf, (evidence_size,)), np.float32)
        self.inputs = (*self.leaves, self.evidence)

    def of_stored(self, before: Arrays, actions: Sequence[Any], after: Arrays) -> Arrays:
        """From batches of stored leaves, and the environment's actions."""
        named = before | {NEXT + name: values for name, values in after.items()}
        named |= {leaf.name: np.array([leaf.pick(x) for x in actions]) for leaf in self.actions}
        return {leaf.name: np.asarray(named[leaf.name], leaf.input_dtype) for leaf in self.leaves}

    def of_played(self, episode: Sequence[Move]) -> Arrays:
        """Empty if no step has a next observation."""
        if not (steps := [x for x in episode if x.next_observation is not x.observation]):
            return {}
        _, before, actions, after, *_ = zip(*steps, strict=True)
        return self.of_stored(arrays.stack(before), actions, arrays.stack(after))


class Monitor:
    """Get one from `Policy.monitor`. Once `alarm` is True, it stays so until `reset`."""

    alarm: bool
    surprise: float  # The last step's rank among healthy steps, from 0 to 1.

    def __init__(
        self, function: Callable[[Arrays], Arrays], read: Callable[..., Arrays], evidence_size: int
    ) -> None:
        """`read` turns the arguments of `update` into inputs."""
        self._function, self._read, self._size = function, read, evidence_size
        self.reset()

    def reset(self) -> None:
        """Starts an episode."""
        self.alarm, self.surprise = False, 0.0
        self._evidence = np.zeros((1, self._size), np.float32)

    def update(self, observation: Any, action: Any, next_observation: Any) -> bool:
        """Takes one step of the environment, and returns `alarm`."""
        if next_observation is None:  # A terminal step may have none.
            return self.alarm
        try:
            step = self._read(observation, action, next_observation)
        except BadValue as error:
            raise UsageError(f"update takes one step, but {error}.") from None
        outputs = self._function(step | {EVIDENCE: self._evidence})
        self._evidence = outputs["next_evidence"]
        self.alarm, self.surprise = bool(outputs["alarm"][0]), float(outputs["surprise"][0])
        return self.alarm


def first_alarms(
    function: Callable[[Arrays], Arrays], transitions: Transitions, played: Sequence[Sequence[Move]]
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
