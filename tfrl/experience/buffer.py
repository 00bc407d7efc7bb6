"""An agent's experience: steps go into the store, and its sampler makes batches of them."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.common.seeding import generator
from tfrl.envs.goals import ACHIEVED, Goals
from tfrl.envs.steps import Step
from tfrl.experience import hindsight
from tfrl.experience.carried import MEMORY
from tfrl.experience.episodes import Episodes
from tfrl.experience.penalties import Penalties
from tfrl.experience.priorities import Priorities, sequence_priorities
from tfrl.experience.rewards import Rewards
from tfrl.experience.sampler import Batches, Sampler
from tfrl.experience.store import STREAM, Store
from tfrl.spaces.interface import Interface

# What an algorithm stores beside each step. For each name, a function makes so many rows, for
# the steps that come without a value from the algorithm's `act`.
Extras = Mapping[str, Callable[[np.random.Generator, int], np.ndarray]]


class Sample(NamedTuple):
    batches: Batches
    slots: np.ndarray | None
    # At the time of the draw.
    rows_added: int
    reward_scale: float
    return_offset: float


def stored_fields(interface: Interface, extras: Extras, memory_width: int) -> dict[str, Field]:
    examples = {name: make(np.random.default_rng(0), 0) for name, make in extras.items()}
    return {
        "action": Field(interface.actions.shape, interface.actions.dtype),
        "reward": Field((), np.float64),  # Clipped, less penalties, and in the user's units.
        "discount": Field((), np.float64),
        **{name: Field(one.shape[1:], one.dtype) for name, one in examples.items()},
        **({MEMORY: Field((memory_width,), np.float32)} if memory_width else {}),
    }


class Buffer:
    def __init__(
        self,
        sampler: Sampler,
        interface: Interface,
        extras: Extras,
        streams: int,
        seed: int,
        memory_width: int = 0,
    ) -> None:
        self.sampler, self.extras, storage = sampler, extras, sampler.storage
        self.rng = generator(seed, "replay")
        self._leaves = interface.leaves
        self._fields = stored_fields(interface, extras, memory_width)
        fields = self._fields | (hindsight.FIELDS if storage.hindsight else {})
        fields |= {STREAM: Field((), np.int32)} if storage.streams else {}
        self.store = Store(storage.capacity, streams, self._leaves, fields, sampler.batches.history)
        self.logged: Store | None = None  # A dataset's rows, which never age out.
        self.rewards = Rewards(sampler.rewards, streams)
        self.later_steps = hindsight.LaterSteps(self.store, streams) if storage.hindsight else None
        self.goals: Goals | None = None  # Whoever opens the environment sets this, for hindsight.
        self.penalties: Penalties | None = None  # Whoever steers the multipliers sets this.
        alpha = storage.priority_alpha
        self.priorities = None if alpha is None else Priorities(storage.capacity, alpha)

    def __len__(self) -> int:
        return len(self.store)

    @property
    def main_store(self) -> Store:
        """That of its sampler's first source."""
        return self.logged if self.logged and self.sampler.sources[0] == "dataset" else self.store

    def add(
        self,
        observations: Arrays,
        actions: np.ndarray,
        step: Step,
        streams: np.ndarray,
        extras: Arrays | None = None,
    ) -> None:
        """`extras` came from acting, as did the memory that the observations were met with."""
        rows = {
            "observation": observations,
            "action": actions,
            "reward": self.rewards.clipped(step.rewards),
            "discount": self.sampler.rewards.gamma * step.signs * ~step.terminated,
            "next_observation": step.next_observations,
            **(extras or {}),
        }
        for name, make in self.extras.items():
            if name not in rows:
                rows[name] = make(self.rng, len(actions))
        if STREAM in self.store.columns:
            rows[STREAM] = streams
        if self.later_steps:
            rows[hindsight.PAID] = step.rewards
        # After a lost life the policy goes on remembering, so only an episode's end unlinks rows.
        slots = self.store.add(rows, step.ended, streams)
        rewards = step.rewards
        if self.penalties and len(slots) == len(streams):
            rewards = rewards - self.penalties.charge(self.store, slots, streams, step.channels)
        self.rewards.observe(rewards, step.terminated, streams)
        if self.priorities:
            self.priorities.add(slots)
        if self.later_steps and self.goals:
            self.later_steps.add(slots, streams[len(streams) - len(slots) :])
            if self.store.added == len(actions):  # The first real success may be far off.
                reached = step.next_observations[ACHIEVED]
                self.rewards.note(self.goals.reward(reached, reached))

    def add_dataset(self, episodes: Episodes, which: np.ndarray) -> None:
        """Takes the rows that `which` marks."""
        sampler, rng = self.sampler, np.random.default_rng(self.rng.integers(2**31))
        history, gamma = sampler.batches.history, sampler.rewards.gamma
        self.logged = Store(int(which.sum()), 1, self._leaves, self._fields, history)
        for steps in episodes.steps(which):
            terminated, ended = steps.pop("terminated"), steps.pop("ended")
            self.rewards.observe_in_order(steps["reward"], terminated)
            steps |= {name: make(rng, len(ended)) for name, make in self.extras.items()}
            steps["reward"] = self.rewards.clipped(steps["reward"])
            self.logged.extend(steps | {"discount": gamma * ~terminated}, ended)

    def sample(self, updates: int, step: int) -> Sample:
        batches, slots = self.sampler.draw(self, updates, step)
        batches["replay_size"] = np.full(updates, len(self), np.float32)
        batches["highest_return"] = np.full(updates, self.rewards.highest_return, np.float32)
        return Sample(batches, slots, self.store.added, self.rewards.scale, self.rewards.offset)

    def extras_at(self, store: Store, slots: np.ndarray) -> Arrays:
        return {name: store.take(name, slots) for name in self.extras}

    def update_priorities(self, sample: Sample, priorities: np.ndarray) -> None:
        """A slot that has been written again since the draw keeps its new row's priority."""
        if self.priorities is None or sample.slots is None:
            return
        if MEMORY in self._fields:
            count = sample.batches["observation"][MEMORY].shape[1]
            priorities = sequence_priorities(priorities, sample.batches["weight"], count)
        priorities = priorities[:, : sample.slots.shape[1]]  # Logged rows have none.
        is_same_row = self.store.numbers(sample.slots) < sample.rows_added
        if is_same_row.any():
            self.priorities.update(sample.slots[is_same_row], priorities[is_same_row])

    def recent_observations(self, count: int, among: int) -> Arrays:
        """`count` observations spread evenly over the newest `among`."""
        ages = np.linspace(1, min(among, len(self)), count).round().astype(np.int64)
        store, slots = self.store, (self.store.added - ages) % self.store.capacity
        memory = {MEMORY: store.take(MEMORY, slots)} if MEMORY in store.columns else {}
        return store.observations(slots) | memory

    def state(self) -> dict[str, Any]:
        return {
            "rng": self.rng.bit_generator.state,
            "store": self.store.state(),
            "priorities": self.priorities and self.priorities.state(len(self)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.rng.bit_generator.state = state["rng"]
        self.store.restore(state["store"])
        if self.later_steps:
            self.later_steps.rebuild()
        if self.priorities:
            self.priorities.restore(state["priorities"])
