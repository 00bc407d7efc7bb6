"""The sampler that gives each update the newest steps of every environment, in order."""

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from tfrl.config.fields import AT_LEAST_TWO, POSITIVE, group, refuse_if, setting
from tfrl.experience.buffer import Buffer
from tfrl.experience.carried import MEMORY
from tfrl.experience.sampler import Batches, Pace, Storage
from tfrl.experience.settings import MONITORED_STEPS, RECURRENT, BatchSettings, RewardSettings
from tfrl.experience.store import STREAM
from tfrl.experience.transitions import StoredView, n_step_transitions

_COPIES = 10  # In the store, on its way to the device, and as floats.


@dataclass(frozen=True)
class Rollouts:
    """Rollouts"""

    rollout_steps: int = setting(128, "Steps of each environment between updates.", AT_LEAST_TWO)
    epochs: int = setting(10, "Passes over a rollout, in batches of batch_size.", POSITIVE)
    batches: BatchSettings = group(BatchSettings)
    rewards: RewardSettings = group(RewardSettings)
    # Settings of other groups.
    num_envs: int = 1
    num_actors: int = 0
    recurrent: str = "none"
    monitor: bool = False

    sources: ClassVar[tuple[str, ...]] = ("env",)
    needs_outcomes: ClassVar[bool] = True

    def __post_init__(self) -> None:
        refuse_if(
            self.num_actors,
            "This agent learns only from its newest policy, and actors run ahead on older weights. "
            "Remove num_actors, and use env_workers for more cores.",
        )

    @property
    def rows(self) -> int:
        return self.rollout_steps * self.num_envs

    @property
    def minibatch_shape(self) -> tuple[int, int, int]:
        """Minibatches in an epoch, sequences in each, and steps in each of those."""
        steps = min(self.batches.sequence_steps, self.rollout_steps) if RECURRENT.holds(self) else 1
        sequences = max(1, min(self.batches.batch_size, self.rows) // steps)
        return math.ceil(self.rows / steps) // sequences, sequences, steps

    @property
    def steps_that_follow(self) -> int:
        """The last axis of `follows`."""
        steps = self.minibatch_shape[2]
        return self.rollout_steps if self.rows % steps else steps

    @property
    def storage(self) -> Storage:
        rows = self.rows + self.batches.history * self.num_envs
        capacity, copies = (max(rows, MONITORED_STEPS), 1) if self.monitor else (rows, _COPIES)
        return Storage(capacity, "rollout_steps", copies, streams=True)

    @property
    def pace(self) -> Pace:
        """One update is all the epochs of a rollout. It cannot wait, or exports would lag by it."""
        return Pace(
            updates_per_step=1 / self.rows,
            updates_per_cycle=1,
            gradient_steps=self.epochs * self.minibatch_shape[0],
            waits_for=f"a rollout of {self.rows:,}",
            set_by="rollout_steps",
        )

    def is_ready(self, buffer: Buffer) -> bool:
        return len(buffer) >= self.rows

    def draw(self, buffer: Buffer, updates: int, step: int) -> tuple[Batches, None]:
        """One environment's steps, then the next one's. It adds two extras of its own.

        `follows` marks the rows that go on from the row before, and is `[sequences, steps]`.
        `minibatches` is `[epochs, minibatches, sequences, steps]`, of positions in the batch.
        """
        store, rows = buffer.store, self.rows
        newest = np.arange(store.added - rows, store.added) % store.capacity
        slots = newest[np.argsort(store.take(STREAM, newest), kind="stable")]
        successors, goes_on = store.following(slots[:-1])
        follows = np.concatenate([[False], goes_on & (successors == slots[1:])])
        follows = follows.reshape(-1, self.steps_that_follow)
        slots, follows = np.tile(slots, (updates, 1)), np.tile(follows, (updates, 1, 1))

        batches = n_step_transitions(StoredView(store, buffer.rewards), slots, 1)
        if MEMORY in store.columns:
            batches["observation"][MEMORY] = store.take(MEMORY, slots)
        minibatches = self.minibatches(buffer.rng, updates)
        order = {"follows": follows.astype(np.float32), "minibatches": minibatches}
        return batches | {"extras": buffer.extras_at(store, slots) | order}, None

    def minibatches(self, rng: np.random.Generator, updates: int) -> np.ndarray:
        rows, (count, sequences, steps) = self.rows, self.minibatch_shape
        # Each row has its memory, so a sequence may start anywhere. The last may overlap another.
        starts = np.minimum(np.arange(0, rows, steps), rows - steps)
        shuffled = rng.permuted(np.tile(starts, (updates, self.epochs, 1)), axis=2)
        taken = shuffled[..., : count * sequences].reshape(updates, -1, count, sequences, 1)
        return taken + np.arange(steps)

    def metrics(self, step: int) -> dict[str, float]:
        return {}
