"""The replay buffer: steps go into the store, and batches of n-step transitions come out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.schedules import linear
from tfrl.common.seeding import generator
from tfrl.envs.batch import Step
from tfrl.experience.n_step import n_step_transitions
from tfrl.experience.priorities import Priorities
from tfrl.experience.rewards import Rewards
from tfrl.experience.settings import ReplaySettings
from tfrl.experience.store import Field, Store
from tfrl.spaces.interface import Interface

# What an algorithm stores beside each step: for each name, a function that draws so many rows.
Extras = Mapping[str, Callable[[np.random.Generator, int], np.ndarray]]


class Sample(NamedTuple):
    batches: dict[str, Any]  # Each array leads with [updates, batch].
    slots: np.ndarray
    # At the time of the draw.
    rows_added: int
    reward_scale: float


def stored_fields(interface: Interface, extras: Extras) -> dict[str, Field]:
    examples = {name: draw(np.random.default_rng(0), 0) for name, draw in extras.items()}
    return {
        "action": Field(interface.actions.shape, interface.actions.dtype),
        "reward": Field((), np.float64),
        "discount": Field((), np.float64),
        **{name: Field(one.shape[1:], one.dtype) for name, one in examples.items()},
    }


class Replay:
    def __init__(
        self,
        settings: ReplaySettings,
        interface: Interface,
        extras: Extras,
        streams: int,
        seed: int,
    ) -> None:
        self._settings, self._extras = settings, extras
        self._rng = generator(seed, "replay")
        capacity, fields = settings.replay_capacity, stored_fields(interface, extras)
        self.store = Store(capacity, streams, interface.leaves, fields)
        self.rewards = Rewards(settings.rewards, streams)
        # Rows from format 1 come before this one. They are n-step sums, scaled and clipped.
        self._first_raw_row = 0
        self._priorities = None
        if settings.prioritized:
            self._priorities = Priorities(capacity, settings.priority_alpha)

    def __len__(self) -> int:
        return len(self.store)

    def add(
        self, observations: Arrays, actions: np.ndarray, step: Step, streams: np.ndarray
    ) -> None:
        rows = {
            "observation": observations,
            "action": actions,
            "reward": step.rewards,
            "discount": self._settings.rewards.gamma * ~step.terminated,
            "next_observation": step.next_observations,
            **{name: draw(self._rng, len(actions)) for name, draw in self._extras.items()},
        }
        self.rewards.observe(step.rewards, step.terminated, streams)
        slots = self.store.add(rows, step.terminated | step.ended, streams)
        if self._priorities:
            self._priorities.add(slots)

    def sample(self, updates: int, step: int) -> Sample:
        shape = (updates, self._settings.batch_size)
        if self._priorities is None:
            slots, weights = self._rng.integers(len(self), size=shape), {}
        else:
            slots, weight = self._priorities.sample(self._rng, shape, self._beta(step))
            weights = {"weight": weight}
        sizes = {"replay_size": np.full(updates, len(self), np.float32)}
        batches = self.transitions(slots) | weights | sizes
        return Sample(batches, slots, self.store.added, self.rewards.scale)

    def transitions(self, slots: np.ndarray) -> dict[str, Any]:
        rows = n_step_transitions(self.store, slots, self._settings.n_step, self._rewards_at)
        return rows | {"extras": {name: self.store.take(name, slots) for name in self._extras}}

    def update_priorities(self, sample: Sample, priorities: np.ndarray) -> None:
        """A slot that has been written again since the draw keeps its new row's priority."""
        is_same_row = self.store.numbers(sample.slots) < sample.rows_added
        if self._priorities and is_same_row.any():
            self._priorities.update(sample.slots[is_same_row], priorities[is_same_row])

    def recent_observations(self, count: int, among: int) -> Arrays:
        """`count` observations spread evenly over the newest `among`."""
        ages = np.linspace(1, min(among, len(self)), count).round().astype(np.int64)
        return self.store.observations((self.store.added - ages) % self.store.capacity)

    def metrics(self, step: int) -> dict[str, float]:
        beta = {"priority_beta": self._beta(step)} if self._priorities else {}
        return {"reward_scale": self.rewards.scale} | beta

    def state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "store": self.store.state(),
            "first_raw_row": self._first_raw_row,
            "priorities": self._priorities and self._priorities.state(len(self)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.store.restore(state["store"])
        self._first_raw_row = state["first_raw_row"]
        if self._priorities:
            self._priorities.restore(state["priorities"])

    def _rewards_at(self, slots: np.ndarray) -> np.ndarray:
        store, stored = self.store, self.store.take("reward", slots)
        rewards = self.rewards.scaled(stored)
        if store.added - len(store) < self._first_raw_row:
            return np.where(store.numbers(slots) < self._first_raw_row, stored, rewards)
        return rewards

    def _beta(self, step: int) -> float:
        return linear(self._settings.priority_beta, 1.0, self._settings.priority_beta_steps, step)
