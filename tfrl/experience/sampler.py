"""How an algorithm learns from experience: what is kept, when an update is due, what it holds."""

import math
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Protocol

import numpy as np

from tfrl.experience.settings import BatchSettings, RewardSettings

if TYPE_CHECKING:
    from tfrl.experience.buffer import Buffer

Batches = dict[str, Any]  # Each array leads with [updates, batch].


class Storage(NamedTuple):
    """What a sampler needs its buffer to keep."""

    capacity: int
    sized_by: str = "replay_capacity"  # The setting to lower if memory is short.
    copies: int = 1  # Of each row, while it is being learnt from.
    priority_alpha: float | None = None
    hindsight: bool = False
    streams: bool = False  # Whose step each row is.
    is_saved: bool = True  # In checkpoints.


class Pace(NamedTuple):
    """When updates fall due."""

    updates_per_step: float
    updates_per_cycle: int
    warmup_steps: int = 0
    gradient_steps: int = 1  # In one update.
    # Due updates may wait for the next choice of actions, and share its compiled call.
    can_wait: bool = False
    overlap: bool = False
    # For messages: what comes before the first update, and the setting that decides it.
    waits_for: str = ""
    set_by: str = ""
    plays_whole_episodes: bool = False  # An update chooses them, and nothing is drawn from a store.

    def cycle_steps(self, num_envs: int) -> int:
        """A run's steps are a multiple of these."""
        steps = self.updates_per_cycle / self.updates_per_step
        whole = num_envs * max(1, math.ceil(steps / num_envs - 1e-9))
        return 1 if self.plays_whole_episodes else whole

    def updates_until(self, step: int) -> float:
        return (step - self.warmup_steps) * self.updates_per_step

    def leaves_room(self, steps: int, steps_per_choice: int) -> bool:
        """Whether a run of `steps` gets to an update. None that waits follows the last choice."""
        last_chance = steps - steps_per_choice * self.can_wait
        return self.updates_until(last_chance) + 1e-9 >= self.updates_per_cycle


class Sampler(Protocol):
    """A frozen group of settings, which an algorithm declares. Its state is in the buffer."""

    # Which of the settings `env` and `dataset` it learns from. It cannot do without the first.
    sources: ClassVar[tuple[str, ...]]
    needs_outcomes: ClassVar[bool]  # Rewards and next observations.

    @property
    def batches(self) -> BatchSettings: ...
    @property
    def rewards(self) -> RewardSettings: ...
    @property
    def storage(self) -> Storage: ...
    @property
    def pace(self) -> Pace: ...

    def is_ready(self, buffer: "Buffer") -> bool:
        """No update is due, whatever the pace, until the buffer holds what one needs."""

    def draw(self, buffer: "Buffer", updates: int, step: int) -> tuple[Batches, np.ndarray | None]:
        """A batch for each update, and the slots that await new priorities."""

    def metrics(self, step: int) -> dict[str, float]: ...


class Schedule:
    """Counts steps and updates, and so holds a pace."""

    def __init__(self, pace: Pace) -> None:
        self._pace = pace
        self.steps = self.updates = 0
        self._counts_from = (pace.warmup_steps, 0)  # A step, and the updates made by then.

    def cycles_due(self) -> int:
        step, update = self._counts_from
        earned = math.floor((self.steps - step) * self._pace.updates_per_step + 1e-9)
        return max(earned - (self.updates - update), 0) // self._pace.updates_per_cycle

    def skip_due_updates(self) -> None:
        self._counts_from = max(self.steps, self._counts_from[0]), self.updates

    def warm_up_again(self) -> None:
        self._counts_from = self.steps + self._pace.warmup_steps, self.updates

    def state(self) -> dict[str, Any]:
        return {"steps": self.steps, "updates": self.updates, "counts_from": self._counts_from}

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self._counts_from = tuple(state["counts_from"])
