"""Replays steps as if a goal that was reached later had been the aim (Andrychowicz et al. 2017)."""

import warnings

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.envs.goals import ACHIEVED, DESIRED, Goals
from tfrl.experience.carried import PAST, PAST_IS_REAL
from tfrl.experience.rewards import Rewards
from tfrl.experience.store import STREAM, Store

_RELABELLED_SHARE = 0.8
# A row's place among its stream's steps, and that of its episode's first step.
_PLACE = {
    STREAM: Field((), np.int32),
    "position": Field((), np.int64),
    "start": Field((), np.int64),
}
# The highest reward so far of a step that did not terminate. In a column, it resumes with the rest.
_BEST_REWARD = "record_reward"
PAID = "paid_reward"  # Before any clipping, to compare with compute_reward's.
FIELDS = _PLACE | {_BEST_REWARD: Field((), np.float64), PAID: Field((), np.float64)}


class LaterSteps:
    """Finds a later step of a row's episode without walking there. The store holds all it needs."""

    def __init__(self, store: Store, streams: int) -> None:
        self._store = store
        self._steps = np.zeros(streams, np.int64)
        # By stream and position: the slot there, and for a first step its episode's last position.
        self._slots, self._ends = np.zeros((2, streams, store.capacity), np.int64)
        self._best_reward = -np.inf

    def add(self, slots: np.ndarray, streams: np.ndarray) -> None:
        store, positions = self._store, self._steps[streams]
        previous, goes_on = store.preceding(slots)
        store.columns["position"][slots] = positions
        store.columns["start"][slots] = np.where(goes_on, store.take("start", previous), positions)
        rewards = store.take(PAID, slots)[store.take("discount", slots) > 0]
        store.columns[_BEST_REWARD][slots] = self._best_reward = rewards.max(
            initial=self._best_reward
        )
        self._index(slots)

    def rebuild(self) -> None:
        self._index(np.argsort(self._store.numbers(np.arange(len(self._store)))))
        self._best_reward = _best_reward(self._store)

    def draw(self, slots: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Uniform from each row itself to its episode's newest row."""
        store = self._store
        streams, positions, starts = (store.take(name, slots) for name in _PLACE)
        later = rng.integers(positions, self._ends[streams, starts % store.capacity] + 1)
        return np.asarray(self._slots[streams, later % store.capacity])

    def _index(self, slots: np.ndarray) -> None:
        """Takes slots from the oldest to the newest."""
        store = self._store
        streams, positions, starts = (store.take(name, slots) for name in _PLACE)
        self._steps[streams] = positions + 1
        self._slots[streams, positions % store.capacity] = slots
        self._ends[streams, starts % store.capacity] = positions


class HindsightView:
    """A view in which each anchor, and every step that is read for it, has a goal of its own.

    Only what the goal decides is worked out again. So a crash still costs, and still ends.
    """

    def __init__(
        self,
        store: Store,
        rewards: Rewards,
        goals: Goals,
        gamma: float,
        later: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        """`later` holds, for each anchor, the step whose achieved goal it may take."""
        self.store, self._rewards, self._goals, self._gamma = store, rewards, goals, gamma
        self._is_relabelled = rng.random(later.shape) < _RELABELLED_SHARE
        self._new = store.leaf(ACHIEVED, later, "next_observation")

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays:
        leaves = self.store.observations(slots, side)
        leaves[DESIRED] = self._relabel(leaves[DESIRED])
        if (past := leaves.get(PAST + DESIRED)) is not None:
            leaves[PAST + DESIRED] = past = self._relabel(past)
            past[leaves[PAST_IS_REAL] == 0] = 0
        return leaves

    def outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        store, goals = self.store, self._goals
        achieved, old = store.leaf(ACHIEVED, slots, "next_observation"), store.leaf(DESIRED, slots)
        achieved, old, new = (
            x.reshape(-1, *x.shape[slots.ndim :]) for x in (achieved, old, self._relabel(old))
        )
        stored, old_reward = store.take(PAID, slots).ravel(), goals.reward(achieved, old)
        is_by_the_rule = np.isclose(stored, old_reward, rtol=1e-5, atol=0)
        if slots.size > 100 and is_by_the_rule.mean() < 0.5:
            warnings.warn(
                "Most rewards differ from compute_reward's, so hindsight takes the difference "
                "for a reward that no goal changes. If a wrapper scales rewards, scale "
                "compute_reward too.",
                stacklevel=1,
            )
        reward = goals.reward(achieved, new) + np.where(is_by_the_rule, 0, stored - old_reward)
        terminated = store.take("discount", slots).ravel() == 0
        if goals.is_reached:
            terminated &= goals.is_reached(achieved, old) == 0
            terminated |= goals.is_reached(achieved, new) != 0
        elif (best := _best_reward(store)) <= 0:
            # Where no step pays, a reward that no episode has outlived is taken to be the goal's.
            # A wrong guess is only hopeful, and lasts until a real step earns that reward.
            terminated = (terminated & (stored <= best)) | (reward > best)
        discount = self._gamma * ~terminated
        reward = self._rewards.scaled(self._rewards.clipped(reward), discount)
        return reward.reshape(slots.shape), discount.reshape(slots.shape)

    def _relabel(self, desired: np.ndarray) -> np.ndarray:
        anchors, new = self._is_relabelled.shape, self._new
        steps = (1,) * (desired.ndim - new.ndim)
        is_relabelled = self._is_relabelled.reshape(anchors + (1,) * (desired.ndim - len(anchors)))
        new = new.reshape(anchors + steps + new.shape[len(anchors) :])
        return np.where(is_relabelled, new.astype(desired.dtype), desired)


def _best_reward(store: Store) -> float:
    return float(store.columns[_BEST_REWARD][(store.added - 1) % store.capacity])
