"""What a policy carries from step to step: recent steps, and a recurrent layer's memory.

It travels beside an observation's leaves, under the names here. All of it is zero at an episode's
start. An export's `state` is the same arrays, flattened and side by side.
"""

import math

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.spaces.interface import Interface

MEMORY = "memory"
# Each of these is `[batch, history - 1, ...]`, oldest first.
PAST = "past/"
PAST_ACTION, PAST_IS_REAL = f"{PAST}action", f"{PAST}is_real"


def carried_fields(interface: Interface, history: int, memory_width: int) -> dict[str, Field]:
    fields = {}
    if steps := history - 1:
        actions = interface.actions
        fields[PAST_IS_REAL] = Field((steps,), np.float32)
        fields[PAST_ACTION] = Field((steps, *actions.shape), actions.dtype)
        for leaf in interface.observations.arrays:
            fields[PAST + leaf.name] = Field((steps, *leaf.shape), leaf.stored_dtype)
    return fields | ({MEMORY: Field((memory_width,), np.float32)} if memory_width else {})


def state_size(fields: dict[str, Field]) -> int:
    return sum(math.prod(field.shape) for field in fields.values())


def as_state(fields: dict[str, Field], leaves: Arrays) -> np.ndarray:
    flat = [leaves[name].reshape(len(leaves[name]), -1) for name in fields]
    return np.concatenate(flat, axis=1, dtype=np.float32)


def newest_past(observations: dict, actions: object, is_real: object) -> dict:
    """What a step adds to each part of the past. It takes arrays or tensors."""
    leaves = {PAST + name: values for name, values in observations.items()}
    return leaves | {PAST_ACTION: actions, PAST_IS_REAL: is_real}


class Carried:
    """Follows each environment while it trains."""

    def __init__(self, fields: dict[str, Field], num_envs: int) -> None:
        self.arrays = {
            name: np.zeros((num_envs, *shape), dtype) for name, (shape, dtype) in fields.items()
        }

    def advance(self, observations: Arrays, actions: np.ndarray, memory: np.ndarray | None) -> None:
        newest = newest_past(observations, actions, 1)
        for name, values in self.arrays.items():
            if name != MEMORY:
                values[:, :-1], values[:, -1] = values[:, 1:], newest[name]
            elif memory is not None:
                values[:] = memory

    def forget(self, which: np.ndarray) -> None:
        for values in self.arrays.values():
            values[which] = 0
