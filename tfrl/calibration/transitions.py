"""The inputs of an export's `monitor` signature: a step, and the evidence before it."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import Leaf
from tfrl.spaces.observations import Observations
from tfrl.spaces.structure import name_for

MONITOR, EVIDENCE, NEXT = "monitor", "evidence", "next_"
MOST_FEATURES = 1_024


class Transitions:
    def __init__(self, interface: Interface, evidence_size: int = 0) -> None:
        self.observations = interface.observations.leaves
        self.actions = tuple(
            dataclasses.replace(leaf, name=name_for("action", leaf.path))
            for leaf in Observations(interface.actions.space).leaves
        )
        following = (dataclasses.replace(x, name=NEXT + x.name) for x in self.observations)
        self.leaves = (*self.observations, *self.actions, *following)
        evidence = Leaf(EVIDENCE, spaces.Box(0, np.inf, (evidence_size,)), np.float32)
        self.inputs = (*self.leaves, evidence)

    def refuse_if_unfit(self) -> None:
        if pictures := [leaf.name for leaf in self.observations if leaf.picture]:
            raise UsageError(
                f"monitor cannot work here: it predicts each next observation, and {pictures[0]} "
                "is a picture or a board. Remove monitor."
            )
        features = sum(sum(n for _, n in x.categories) or x.size for x in self.observations)
        if features > MOST_FEATURES:
            raise UsageError(
                f"monitor cannot work here: an observation has {features:,} numbers and category "
                f"values, over the limit of {MOST_FEATURES:,}. Remove monitor."
            )

    def of_stored(self, before: Arrays, actions: Sequence[Any], after: Arrays) -> Arrays:
        """From batches of stored leaves, and the environment's actions."""
        named = before | {NEXT + name: values for name, values in after.items()}
        named |= {leaf.name: np.array([leaf.pick(x) for x in actions]) for leaf in self.actions}
        return {leaf.name: np.asarray(named[leaf.name], leaf.input_dtype) for leaf in self.leaves}

    def of_one_step(self, observation: Any, action: Any, next_observation: Any) -> Arrays:
        count = len(self.observations)
        sources = [observation] * count + [action] * len(self.actions) + [next_observation] * count
        return {
            leaf.name: leaf.cast(leaf.pick(source), leaf.input_dtype)[None]
            for leaf, source in zip(self.leaves, sources, strict=True)
        }
