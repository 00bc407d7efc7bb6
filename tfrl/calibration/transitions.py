"""What an export's `monitor` signature takes. This needs no TensorFlow."""

import dataclasses
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.observations import Observations
from tfrl.spaces.structure import name_for

MONITOR, EVIDENCE, NEXT = "monitor", "evidence", "next_"
MOST_FEATURES = 1_024
FEWEST_HEALTHY_EPISODES = 4


def check_monitor_settings(interface: Interface, calibration_episodes: int | None) -> None:
    """Refuses, before training, a monitor that could not be fitted after it."""
    leaves = interface.observations.leaves
    if pictures := [leaf.name for leaf in leaves if leaf.picture]:
        raise UsageError(
            f"monitor cannot work here: it predicts each next observation, and {pictures[0]} "
            "is a picture or a board. Remove monitor."
        )
    features = sum(sum(count for _, count in leaf.categories) or leaf.size for leaf in leaves)
    if features > MOST_FEATURES:
        raise UsageError(
            f"monitor cannot work here: an observation has {features:,} numbers and category "
            f"values, over the limit of {MOST_FEATURES:,}. Remove monitor."
        )
    if calibration_episodes in range(FEWEST_HEALTHY_EPISODES):
        raise UsageError(f"monitor needs at least {FEWEST_HEALTHY_EPISODES} calibration_episodes.")


class Step(NamedTuple):
    """What calibration reads of a step that a policy played."""

    before: Arrays
    action: Any  # The environment's.
    after: Arrays  # It is `before` itself if a terminal step gave no observation.
    reward: float
    terminated: bool
    chosen: Arrays  # The action's value and spreads, where the policy has them.

    @classmethod
    def of(cls, move: Any) -> "Step":
        """From what an evaluator tells its `on_step`."""
        outcome = move.outcome
        following, reward, terminated = outcome.next_observation, outcome.reward, outcome.terminated
        return cls(move.observation, move.action, following, reward, terminated, move.chosen)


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
        self._interface = interface

    def refuse_if_unfit(self) -> None:
        check_monitor_settings(self._interface, None)

    def of_stored(self, before: Arrays, actions: Sequence[Any], after: Arrays) -> Arrays:
        """From batches of stored leaves, and the environment's actions."""
        named = before | {NEXT + name: values for name, values in after.items()}
        named |= {leaf.name: np.array([leaf.pick(x) for x in actions]) for leaf in self.actions}
        return {leaf.name: np.asarray(named[leaf.name], leaf.input_dtype) for leaf in self.leaves}

    def of_played(self, episode: Sequence[Step]) -> Arrays:
        """Empty if no step has a next observation."""
        if not (steps := [step for step in episode if step.after is not step.before]):
            return {}
        before, actions, after, *_ = zip(*steps, strict=True)
        return self.of_stored(arrays.stack(before), actions, arrays.stack(after))

    def of_one_step(self, observation: Any, action: Any, next_observation: Any) -> Arrays:
        count = len(self.observations)
        sources = [observation] * count + [action] * len(self.actions) + [next_observation] * count
        return {
            leaf.name: leaf.cast(leaf.pick(source), leaf.input_dtype)[None]
            for leaf, source in zip(self.leaves, sources, strict=True)
        }
