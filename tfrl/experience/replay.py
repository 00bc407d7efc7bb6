"""Samplers that draw at random: from the agent's own past steps, from a log, or from both."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from tfrl.common.schedules import linear
from tfrl.config.fields import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    derived,
    group,
    setting,
    when,
)
from tfrl.envs.settings import LOCAL
from tfrl.experience.buffer import Buffer
from tfrl.experience.carried import MEMORY
from tfrl.experience.hindsight import HindsightView
from tfrl.experience.rewards import SCALED_RETURN_BOUND, STEEP
from tfrl.experience.sampler import Batches, Pace, Storage
from tfrl.experience.settings import RECURRENT, BatchSettings, DatasetSettings, RewardSettings
from tfrl.experience.transitions import StoredView, View, n_step_transitions, sequences_around

_PRIORITIZED = when("prioritized", True)
_WITH_AN_ENV = Condition("runs that have an env", lambda c: bool(c.env))


@dataclass(frozen=True)
class ReplayRatio:
    """When to learn"""

    # fmt: off
    warmup_steps: int = setting(1_000, "Steps of random actions before the first update.", NOT_NEGATIVE)
    updates_per_step: float = setting(1.0, "Gradient updates per environment step.", POSITIVE)
    updates_per_cycle: int = derived(lambda c: max(1, round(c.num_envs * c.updates_per_step)), "Updates per compiled call. Default: num_envs * updates_per_step, at least 1.", POSITIVE)
    overlap: bool = setting(False, "Step the environments while a second core learns, acting on weights a cycle older.", only=LOCAL)
    # fmt: on


@dataclass(frozen=True)
class Replay:
    """Replay"""

    # fmt: off
    replay_capacity: int = setting(200_000, "Transitions kept.", POSITIVE)
    n_step: int = setting(1, "Rewards summed before bootstrapping.", POSITIVE)
    prioritized: bool = setting(False, "Sample in proportion to error.")
    priority_alpha: float = setting(0.5, "Exponent on priorities; 0 is uniform.", FRACTION, only=_PRIORITIZED)
    priority_beta: float = setting(0.4, "Importance-sampling exponent at the start; it rises to 1.", FRACTION, only=_PRIORITIZED)
    priority_beta_steps: int = derived(lambda c: c.steps, "Step at which beta reaches 1. Default: steps.", POSITIVE, only=_PRIORITIZED, resumable=True)
    save_replay: bool = setting(True, "Without it checkpoints are small, and a resumed run is not exact.", resumable=True)
    hindsight: bool = setting(False, "Also replay steps with goals that were reached later. It needs achieved_goal, desired_goal and compute_reward.", only=_WITH_AN_ENV)
    burn_in_steps: int = setting(8, "Steps before a sequence that only bring its stored memory up to date.", NOT_NEGATIVE, only=RECURRENT)
    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    ratio: ReplayRatio = group(ReplayRatio)
    logged: DatasetSettings = group(DatasetSettings)
    # fmt: on

    sources: ClassVar[tuple[str, ...]] = ("env", "dataset")
    needs_outcomes: ClassVar[bool] = True

    @property
    def storage(self) -> Storage:
        return Storage(
            self.replay_capacity,
            priority_alpha=self.priority_alpha if self.prioritized else None,
            hindsight=self.hindsight,
            is_saved=self.save_replay,
        )

    @property
    def pace(self) -> Pace:
        waits_for = f"{self.ratio.warmup_steps:,} warmup_steps"
        return Pace(**vars(self.ratio), can_wait=True, waits_for=waits_for, set_by="warmup_steps")

    def is_ready(self, buffer: Buffer) -> bool:
        return len(buffer) > 0

    def draw(self, buffer: Buffer, updates: int, step: int) -> tuple[Batches, np.ndarray | None]:
        rows_in_each = self.batches.sequence_steps if MEMORY in buffer.store.columns else 1
        count = max(1, self.batches.batch_size // rows_in_each)
        logged = count // 2 if buffer.logged else 0
        batches, slots = self._own(buffer, (updates, count - logged), step)
        if buffer.logged and logged:
            drawn = buffer.rng.integers(len(buffer.logged), size=(updates, logged))
            view = StoredView(buffer.logged, buffer.rewards)
            batches = _side_by_side(batches, self.batches_at(buffer, view, drawn))
        # Only while it is needed, since an update that has it takes longer to compile and to run.
        if buffer.rewards.steepness > STEEP and batches["action"].dtype.kind == "f":
            usual_reward = SCALED_RETURN_BOUND * max(1 - self.rewards.gamma, 0.01)
            batches["decisive_loss"] = np.full(updates, usual_reward * len(buffer), np.float32)
        return batches, slots

    def metrics(self, step: int) -> dict[str, float]:
        return {"priority_beta": self._beta(step)} if self.prioritized else {}

    def batches_at(self, buffer: Buffer, view: View, slots: np.ndarray) -> Batches:
        # A later action's outsized loss would be blamed on this one, and drown its own reward.
        n_step = 1 if buffer.rewards.has_outsized_losses else self.n_step
        if MEMORY in view.store.columns:
            lengths = self.burn_in_steps, self.batches.sequence_steps
            batches, slots = sequences_around(view, slots, *lengths, n_step, buffer.rng)
        else:
            batches = n_step_transitions(view, slots, n_step)
        return batches | {"extras": buffer.extras_at(view.store, slots)}

    def _own(self, buffer: Buffer, shape: tuple[int, int], step: int) -> tuple[Batches, np.ndarray]:
        store, rng = buffer.store, buffer.rng
        if buffer.priorities is None:
            slots, weights = rng.integers(len(store), size=shape), None
        else:
            slots, weights = buffer.priorities.sample(rng, shape, self._beta(step))
        view: View = StoredView(store, buffer.rewards)
        if buffer.later_steps and buffer.goals:
            later = buffer.later_steps.draw(slots, rng)
            view = HindsightView(
                store, buffer.rewards, buffer.goals, self.rewards.gamma, later, rng
            )
        batches = self.batches_at(buffer, view, slots)
        if weights is not None:
            each_row = weights.repeat(batches["reward"].shape[1] // shape[1], axis=1)
            batches["weight"] = batches.get("weight", 1) * each_row
        return batches, slots

    def _beta(self, step: int) -> float:
        return linear(self.priority_beta, 1.0, self.priority_beta_steps, step)


@dataclass(frozen=True)
class Logged:
    """Draws from a dataset alone. With no environment to step, an update counts as a step."""

    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    logged: DatasetSettings = group(DatasetSettings)

    sources: ClassVar[tuple[str, ...]] = ("dataset",)
    needs_outcomes: ClassVar[bool] = True

    @property
    def storage(self) -> Storage:
        return Storage(capacity=1)

    @property
    def pace(self) -> Pace:
        return Pace(updates_per_step=1, updates_per_cycle=50)

    def is_ready(self, buffer: Buffer) -> bool:
        return buffer.logged is not None

    def draw(self, buffer: Buffer, updates: int, step: int) -> tuple[Batches, None]:
        store = buffer.main_store
        slots = buffer.rng.integers(len(store), size=(updates, self.batches.batch_size))
        batches = n_step_transitions(StoredView(store, buffer.rewards), slots, 1)
        return batches | {"extras": buffer.extras_at(store, slots)}, None

    def metrics(self, step: int) -> dict[str, float]:
        return {}


@dataclass(frozen=True)
class LoggedActions(Logged):
    """For an agent that learns only which action was taken."""

    needs_outcomes: ClassVar[bool] = False


def _side_by_side(own: Batches, logged: Batches) -> Batches:
    if "weight" in own and "weight" not in logged:
        logged["weight"] = np.ones_like(logged["reward"])
    for name in {"rows", "next_rows"} & own.keys():  # Positions among a batch's observations.
        logged[name] = logged[name] + next(iter(own["observation"].values())).shape[1]

    def joined(first: Any, second: Any) -> Any:
        if isinstance(first, dict):
            return {name: joined(first[name], second[name]) for name in first}
        return np.concatenate([first, second], axis=1)

    return dict(joined(own, logged))
