"""An agent's experience: steps go into the store, and batches come out."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays, Field
from tfrl.common.schedules import linear
from tfrl.common.seeding import generator
from tfrl.envs.goals import ACHIEVED, Goals
from tfrl.envs.vector import Step
from tfrl.experience import hindsight
from tfrl.experience.carried import MEMORY
from tfrl.experience.episodes import Episodes
from tfrl.experience.n_step import n_step_transitions
from tfrl.experience.priorities import Priorities
from tfrl.experience.rewards import Rewards
from tfrl.experience.rollouts import newest_rollout
from tfrl.experience.sequences import sequence_priorities, sequences_around
from tfrl.experience.settings import ExperienceSettings, ReplaySettings, RolloutSettings
from tfrl.experience.store import STREAM, Store
from tfrl.experience.views import PlainView, View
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
        self._interface, self._fields = interface, stored_fields(interface, extras, memory_width)
        fields = self._fields | (hindsight.FIELDS if settings.hindsight else {})
        fields |= {STREAM: Field((), np.int32)} if settings.is_on_policy else {}
        capacity = settings.replay_capacity
        self.store = Store(capacity, streams, interface.leaves, fields, settings.batches.history)
        self.rewards = Rewards(settings.rewards, streams)
        self._own = PlainView(self.store, self.rewards)
        self._logged: PlainView | None = None
        self._futures = hindsight.Futures(self.store, streams) if settings.hindsight else None
        self.goals: Goals | None = None  # Whoever opens the environment sets this, for hindsight.
        self._priorities = None
        if isinstance(settings, ReplaySettings) and settings.prioritized:
            self._priorities = Priorities(capacity, settings.priority_alpha)

    def __len__(self) -> int:
        return len(self.store)

    @property
    def can_be_drawn(self) -> bool:
        settings = self._settings
        return settings.is_offline or len(self) >= (
            settings.rows if isinstance(settings, RolloutSettings) else 1
        )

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
        if STREAM in self.store.columns:
            rows[STREAM] = streams
        self.rewards.observe(step.rewards, step.terminated, streams)
        slots = self.store.add(rows, step.terminated | step.ended, streams)
        if self._priorities:
            self._priorities.add(slots)
        if self._futures and self.goals:
            self._futures.add(slots, streams[len(streams) - len(slots) :])
            if self.store.added == len(actions):  # The first real success may be far off.
                reached = step.next_observations[ACHIEVED]
                self.rewards.note(self.goals.reward(reached, reached))

    def add_dataset(self, episodes: Episodes, which: np.ndarray) -> None:
        """The rows that `which` marks get a store of their own, in which they stay."""
        settings, rng = self._settings, np.random.default_rng(self._rng.integers(2**31))
        history, gamma = settings.batches.history, settings.rewards.gamma
        store = Store(int(which.sum()), 1, self._interface.leaves, self._fields, history)
        for steps in episodes.steps(which):
            terminated, ended = steps.pop("terminated"), steps.pop("ended")
            steps |= {name: draw(rng, len(ended)) for name, draw in self._extras.items()}
            store.extend(steps | {"discount": gamma * ~terminated}, ended)
            self.rewards.observe_in_order(steps["reward"], terminated)
        self._logged = PlainView(store, self.rewards)

    def sample(self, updates: int, step: int) -> Sample:
        settings, slots = self._settings, np.zeros((updates, 0), np.int64)
        if isinstance(settings, RolloutSettings):
            batches = newest_rollout(self._own, settings, self._rng, updates)
        else:
            sizes, parts = settings.batches, []
            count = max(1, sizes.batch_size // (sizes.sequence_steps if self._is_recurrent else 1))
            logged = 0 if not self._logged else count if settings.is_offline else count // 2
            if logged < count:
                slots, own = self._replayed((updates, count - logged), step)
                parts.append(own)
            if self._logged and logged:
                drawn = self._rng.integers(len(self._logged.store), size=(updates, logged))
                parts.append(self._batches(self._logged, drawn))
            batches = _side_by_side(*parts) if len(parts) > 1 else parts[0]
        batches["replay_size"] = np.full(updates, len(self), np.float32)
        return Sample(batches, slots, self.store.added, self.rewards.scale)

    def transitions(self, slots: np.ndarray) -> dict[str, Any]:
        """The batches for these of the agent's own steps, with no goal changed."""
        return self._batches(self._own, slots)

    def update_priorities(self, sample: Sample, priorities: np.ndarray) -> None:
        """A slot that has been written again since the draw keeps its new row's priority."""
        if self._priorities is None:
            return
        if self._is_recurrent:
            count = sample.batches["observation"][MEMORY].shape[1]
            priorities = sequence_priorities(priorities, sample.batches["weight"], count)
        priorities = priorities[:, : sample.slots.shape[1]]  # Logged rows have none.
        is_same_row = self.store.numbers(sample.slots) < sample.rows_added
        if is_same_row.any():
            self._priorities.update(sample.slots[is_same_row], priorities[is_same_row])

    def recent_observations(self, count: int, among: int) -> Arrays:
        """`count` observations spread evenly over the newest `among`."""
        ages = np.linspace(1, min(among, len(self)), count).round().astype(np.int64)
        store, slots = self.store, (self.store.added - ages) % self.store.capacity
        memory = {MEMORY: store.take(MEMORY, slots)} if MEMORY in store.columns else {}
        return store.observations(slots) | memory

    @property
    def main_store(self) -> Store:
        """That of the agent's own steps, or its dataset's if it takes none."""
        return self._logged.store if self._logged and self._settings.is_offline else self.store

    def metrics(self, step: int) -> dict[str, float]:
        beta = {"priority_beta": self._beta(step)} if self._priorities else {}
        return {"reward_scale": self.rewards.scale} | beta

    def state(self) -> dict[str, Any]:
        return {
            "rng": self._rng.bit_generator.state,
            "store": self.store.state(),
            "first_raw_row": self._own.first_raw_row,
            "priorities": self._priorities and self._priorities.state(len(self)),
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._rng.bit_generator.state = state["rng"]
        self.store.restore(state["store"])
        self._own.first_raw_row = state["first_raw_row"]
        if self._futures:
            self._futures.rebuild()
        if self._priorities:
            self._priorities.restore(state["priorities"])

    @property
    def _is_recurrent(self) -> bool:
        return MEMORY in self._fields

    def _replayed(self, shape: tuple[int, int], step: int) -> tuple[np.ndarray, dict[str, Any]]:
        if self._priorities is None:
            slots, weights = self._rng.integers(len(self), size=shape), None
        else:
            slots, weights = self._priorities.sample(self._rng, shape, self._beta(step))
        view: View = self._own
        if self._futures and self.goals:
            later, gamma = self._futures.draw(slots, self._rng), self._settings.rewards.gamma
            view = hindsight.Relabelled(
                self.store, self.rewards, self.goals, gamma, later, self._rng
            )
        batches = self._batches(view, slots)
        if weights is not None:
            each_row = weights.repeat(batches["reward"].shape[1] // shape[1], axis=1)
            batches["weight"] = batches.get("weight", 1) * each_row
        return slots, batches

    def _batches(self, view: View, slots: np.ndarray) -> dict[str, Any]:
        settings = self._settings
        if not isinstance(settings, ReplaySettings):
            batches = n_step_transitions(view, slots, 1)
        elif self._is_recurrent:
            batches = sequences_around(view, slots, settings, self._rng)
            slots = batches.pop("slots")
        else:
            batches = n_step_transitions(view, slots, settings.n_step)
        return batches | {"extras": {name: view.store.take(name, slots) for name in self._extras}}

    def _beta(self, step: int) -> float:
        assert isinstance(self._settings, ReplaySettings)
        return linear(self._settings.priority_beta, 1.0, self._settings.priority_beta_steps, step)


def _side_by_side(own: dict[str, Any], logged: dict[str, Any]) -> dict[str, Any]:
    if "weight" in own and "weight" not in logged:
        logged["weight"] = np.ones_like(logged["reward"])
    for name in {"rows", "next_rows"} & own.keys():  # Positions among a batch's observations.
        logged[name] = logged[name] + next(iter(own["observation"].values())).shape[1]

    def joined(first: Any, second: Any) -> Any:
        if isinstance(first, dict):
            return {name: joined(first[name], second[name]) for name in first}
        return np.concatenate([first, second], axis=1)

    return dict(joined(own, logged))
