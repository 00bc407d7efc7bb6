"""The units in which networks meet observations, rewards and amounts.

Moments and records cover all that was ever seen, so one large number can hide the small ones. A
sample of recent steps shows what is usual by now, and the units narrow in on that.
"""

import math
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.experience.moments import ObservationMoments
from tfrl.experience.rewards import Rewards, share_to_follow
from tfrl.experience.store import Store
from tfrl.spaces.actions import Actions, CompositeActions

SAMPLED_STEPS = 512
_FEWEST_NEW_STEPS = 256
_LOOKS_IN_A_WINDOW = 8
_WINDOWS_IN_A_RUN = 4
_GOLDEN = (math.sqrt(5) - 1) / 2
_REACH_QUANTILE, _REACH_MARGIN, _LEAST_REACH = 0.9, 1.15, 1e-5


def spread_over(count: int) -> np.ndarray:
    """Positions below `count`. Any first few lie evenly, and keep step with no period."""
    return (np.arange(1, SAMPLED_STEPS + 1) * _GOLDEN % 1 * count).astype(np.int64)


def pivot_of(actions: Actions) -> np.ndarray:
    """The allowed amounts that are nearest to the environment's zero."""
    leaves = actions.leaves.values() if isinstance(actions, CompositeActions) else [actions]
    return np.concatenate([leaf.from_env(np.zeros(leaf.size)) for leaf in leaves])


class Units:
    def __init__(
        self, moments: ObservationMoments, rewards: Rewards, narrowed: Actions | None, streams: int
    ) -> None:
        """Amounts are among the units if they are the `narrowed` actions."""
        self.moments, self._rewards, self._streams = moments, rewards, streams
        self._pivot = pivot_of(narrowed) if narrowed else np.zeros(0)
        self._reach = self._wanted_reach = np.ones(len(self._pivot))
        self._recent: Arrays = {}
        self._seen = self._seen_at_last_look = self._episodes = 0
        self._lengths: list[int] = []  # Of episodes, until two differ.

    def count(self, steps: int, episodes: int, lengths: Any = ()) -> None:
        """`lengths` are those of the episodes, where they are known."""
        self._seen += steps
        self._episodes += episodes
        if len(lengths) and len(self._lengths) < 2:
            self._lengths = sorted({*self._lengths, int(min(lengths)), int(max(lengths))})

    def start_from(self, steps: int, reach: np.ndarray | None) -> None:
        """Goes on from another agent's units, as if they rested on so many steps."""
        self._seen = self._seen_at_last_look = steps
        if reach is not None:
            self._reach = self._wanted_reach = reach.astype(np.float64)

    def follow(self, updates: int, learning_rate: float) -> None:
        """After so many updates, moves them no further than a network keeps up with."""
        share = share_to_follow(updates, learning_rate)
        self._rewards.zoom_in(share)
        if len(self._reach):
            self._reach = self._reach * (self._wanted_reach / self._reach) ** share

    def values(self) -> dict[str, Any]:
        """What `Model.set_units` takes."""
        reach = {"reach": self._reach.astype(np.float32)} if len(self._reach) else {}
        return {"moments": self.moments.values(), "returns": self._rewards.values(), **reach}

    @property
    def is_look_due(self) -> bool:
        new = self._seen - self._seen_at_last_look
        return new >= _FEWEST_NEW_STEPS and new * _LOOKS_IN_A_WINDOW >= self._window

    def look_at(self, store: Store) -> None:
        count = min(self._seen - self._seen_at_last_look, len(store))
        slots = (store.added - count + spread_over(count)) % store.capacity
        leaves = {name: store.leaf(name, slots) for name in self.moments.vectors}
        self.look(leaves, *(store.take(name, slots) for name in ("action", "reward", "discount")))

    def look(
        self, leaves: Arrays, actions: np.ndarray, rewards: np.ndarray, discounts: np.ndarray
    ) -> None:
        """Takes the steps that `spread_over` picks among those since the last look."""
        share = (self._seen - self._seen_at_last_look) / self._window
        self._seen_at_last_look, taken = self._seen, math.ceil(share * SAMPLED_STEPS)
        new = {f"observation/{name}": x for name, x in leaves.items()}
        new |= {"action": actions, "reward": rewards, "discount": discounts}
        recent = self._recent = {
            name: np.concatenate([x[:taken], self._recent.get(name, x[:0])])[:SAMPLED_STEPS]
            for name, x in new.items()
        }
        if len(recent["reward"]) < SAMPLED_STEPS:
            return
        self.moments.narrow({name: recent[f"observation/{name}"] for name in leaves})
        self._rewards.narrow(recent["reward"], recent["discount"], self._only_length)
        if len(self._reach):
            self._narrow_amounts(recent["action"], recent["reward"])

    def state(self) -> dict[str, Any]:
        return {
            "counts": [self._seen, self._seen_at_last_look, self._episodes],
            "lengths": self._lengths,
            "recent": self._recent,
            "reach": [self._reach, self._wanted_reach],
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._seen, self._seen_at_last_look, self._episodes = state["counts"]
        self._lengths = list(state["lengths"])
        self._recent, (self._reach, self._wanted_reach) = state["recent"], state["reach"]

    def _narrow_amounts(self, amounts: np.ndarray, rewards: np.ndarray) -> None:
        """Only where rewards crowd under a ceiling, as they do if a deviation is what costs.

        A task with gains far above its usual rewards needs wide exploration to find them.
        """
        beyond = amounts - self._pivot
        room = np.maximum(1 - np.sign(beyond) * self._pivot, _LEAST_REACH)
        usual = np.quantile(np.abs(beyond) / room, _REACH_QUANTILE, axis=0)
        poor, good = np.quantile(self._rewards.highest - rewards, [0.9, 0.1])
        least = _LEAST_REACH if poor > 2 * good else self._wanted_reach
        self._wanted_reach = np.clip(_REACH_MARGIN * usual, least, 1)

    @property
    def _only_length(self) -> int:
        """That of every episode so far, or 0. Far more steps show one that has not ended."""
        length = self._lengths[0] if len(self._lengths) == 1 else 0
        return length * (self._seen <= 2 * length * (self._episodes + self._streams))

    @property
    def _window(self) -> float:
        """How many steps count as recent: fewer, the further that returns have shrunk.

        Copies may keep step with each other, so it spans an episode of each.
        """
        most = _WINDOWS_IN_A_RUN * (1 + math.log(self._rewards.zoom))
        return self._seen / min(max(self._episodes / self._streams, 1), most)
