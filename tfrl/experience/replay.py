"""An agent's experience: steps go into the store, and batches come out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.common.schedules import linear
from tfrl.common.seeding import generator
from tfrl.envs.batch import Step
from tfrl.experience.carried import MEMORY
from tfrl.experience.n_step import n_step_transitions
from tfrl.experience.priorities import Priorities
from tfrl.experience.rewards import Rewards
from tfrl.experience.rollouts import STREAM, newest_rollout
from tfrl.experience.sequences import sequence_priorities, sequences_around
from tfrl.experience.settings import ExperienceSettings, ReplaySettings, RolloutSettings
from tfrl.experience.store import Store
from tfrl.spaces.interface import Interface

# What an algorithm stores beside each step: for each name, a function that draws so many rows.
Extras = Mapping[str, Callable[[np.random.Generator, int], np.ndarray]]


class Sample(NamedTuple):
    batches: dict[str, Any]  # Each array leads with [updates, batch].
    slots: np.ndarray
    # At the time of the draw.
    rows_added: int
    reward_scale: float


def stored_fields(interface: Interface, extras: Extras, memory_width: int) -> dict[str, Field]:
    examples = {name: draw(np.random.default_rng(0), 0) for name, draw in extras.items()}
    return {
        "action": Field(interface.actions.shape, interface.actions.dtype),
        "reward": Field((), np.float64),
        "discount": Field((), np.float64),
        **{name: Field(one.shape[1:], one.dtype) for name, one in examples.items()},
        **({MEMORY: Field((memory_width,), np.float32)} if memory_width else {}),
    }


class Replay:
    def __init__(
        self,
        settings: ExperienceSettings,
        interface: Interface,
        extras: Extras,
        streams: int,
        seed: int,
        memory_width: int = 0,
    ) -> None:
        self._settings, self._extras = settings, extras
        self._rng = generator(seed, "replay")
        capacity, fields = settings.replay_capacity, stored_fields(interface, extras, memory_width)
        if settings.is_on_policy:
            fields[STREAM] = Field((), np.int32)
        self.store = Store(capacity, streams, interface.leaves, fields, settings.batches.history)
        self.rewards = Rewards(settings.rewards, streams)
        # Rows from format 1 come before this one. They are n-step sums, scaled and clipped.
        self._first_raw_row = 0
        self._priorities = None
        if isinstance(settings, ReplaySettings) and settings.prioritized:
            self._priorities = Priorities(capacity, settings.priority_alpha)

    def __len__(self) -> int:
        return len(self.store)

    @property
    def can_be_drawn(self) -> bool:
        settings = self._settings
        return len(self) >= (settings.rows if isinstance(settings, RolloutSettings) else 1)

    def add(
        self, observations: Arrays, actions: np.ndarray, step: Step, streams: np.ndarray
    ) -> None:
        """`observations` also holds the memory that a recurrent policy met them with."""
        rows = {
            "observation": observations,
            "action": actions,
            "reward": step.rewards,
            "discount": self._settings.rewards.gamma * ~step.terminated,
            "next_observation": step.next_observations,
            **{name: draw(self._rng, len(actions)) for name, draw in self._extras.items()},
        }
        if MEMORY in observations:
            rows["observation"] = leaves = dict(observations)
            rows[MEMORY] = leaves.pop(MEMORY)
        if self._settings.is_on_policy:
            rows[STREAM] = streams
        self.rewards.observe(step.rewards, step.terminated, streams)
        slots = self.store.add(rows, step.terminated | step.ended, streams)
        if self._priorities:
            self._priorities.add(slots)

    def sample(self, updates: int, step: int) -> Sample:
        settings, slots = self._settings, np.zeros((updates, 0), np.int64)
        if isinstance(settings, RolloutSettings):
            batches = newest_rollout(self.store, settings, self._rewards_at, self._rng, updates)
        else:
            slots, batches = self._replayed(settings, updates, step)
        batches["replay_size"] = np.full(updates, len(self), np.float32)
        return Sample(batches, slots, self.store.added, self.rewards.scale)

    def transitions(self, slots: np.ndarray, n_step: int) -> dict[str, Any]:
        rows = n_step_transitions(self.store, slots, n_step, self._rewards_at)
        return rows | {"extras": self._extras_at(slots)}

    def update_priorities(self, sample: Sample, priorities: np.ndarray) -> None:
        """A slot that has been written again since the draw keeps its new row's priority."""
        if self._priorities is None:
            return
        if MEMORY in self.store.columns:
            weights = sample.batches["weight"]
            priorities = sequence_priorities(priorities, weights, sample.slots.shape[1])
        is_same_row = self.store.numbers(sample.slots) < sample.rows_added
        if is_same_row.any():
            self._priorities.update(sample.slots[is_same_row], priorities[is_same_row])

    def recent_observations(self, count: int, among: int) -> Arrays:
        """`count` observations spread evenly over the newest `among`."""
        ages = np.linspace(1, min(among, len(self)), count).round().astype(np.int64)
        store, slots = self.store, (self.store.added - ages) % self.store.capacity
        memory = {MEMORY: store.take(MEMORY, slots)} if MEMORY in store.columns else {}
        return store.observations(slots) | memory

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

    def _replayed(
        self, settings: ReplaySettings, updates: int, step: int
    ) -> tuple[np.ndarray, dict[str, Any]]:
        is_recurrent, sizes = MEMORY in self.store.columns, settings.batches
        shape = updates, max(1, sizes.batch_size // (sizes.sequence_steps if is_recurrent else 1))
        if self._priorities is None:
            slots, weights = self._rng.integers(len(self), size=shape), None
        else:
            slots, weights = self._priorities.sample(self._rng, shape, self._beta(step))
        if not is_recurrent:
            batches = self.transitions(slots, settings.n_step)
            return slots, batches if weights is None else batches | {"weight": weights}
        batches = sequences_around(self.store, slots, settings, self._rewards_at, self._rng)
        batches["extras"] = self._extras_at(batches.pop("slots"))
        if weights is not None:
            batches["weight"] *= weights.repeat(batches["weight"].shape[1] // shape[1], axis=1)
        return slots, batches

    def _extras_at(self, slots: np.ndarray) -> Arrays:
        return {name: self.store.take(name, slots) for name in self._extras}

    def _rewards_at(self, slots: np.ndarray) -> np.ndarray:
        store, stored = self.store, self.store.take("reward", slots)
        rewards = self.rewards.scaled(stored)
        if store.added - len(store) < self._first_raw_row:
            return np.where(store.numbers(slots) < self._first_raw_row, stored, rewards)
        return rewards

    def _beta(self, step: int) -> float:
        assert isinstance(self._settings, ReplaySettings)
        return linear(self._settings.priority_beta, 1.0, self._settings.priority_beta_steps, step)
