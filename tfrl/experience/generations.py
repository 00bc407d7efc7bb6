"""The sampler of a search: each update scores a population of policies on the same episodes."""

import math
from dataclasses import dataclass
from typing import ClassVar

from tfrl.config.fields import POSITIVE, Limits, derived, group, refuse_if, setting
from tfrl.experience.buffer import Buffer
from tfrl.experience.sampler import Batches, Pace, Storage
from tfrl.experience.settings import MONITORED_STEPS, BatchSettings, RewardSettings

_MOST_EPISODES = 64


def usual_episodes(search_steps: int, length: float) -> float:
    """In a generation halfway through. A search then has about as many generations."""
    return math.sqrt(search_steps / length)


# fmt: off
@dataclass(frozen=True)
class Generations:
    """Generations"""

    population: int = setting(32, "Policies in a generation.", Limits("4 or more", lambda x: x >= 4))
    search_steps: int = derived(lambda c: c.steps, "Generations are sized for a search of so many steps, and grow until then. Default: steps.", POSITIVE)
    search_episode_steps: int | None = setting(None, "Cuts the episodes of a generation short. Default: the time limit, else twice the longest episode of random actions, and at least 500.", POSITIVE)
    batches: BatchSettings = group(BatchSettings)
    # Settings of other groups.
    num_actors: int = 0
    monitor: bool = False

    sources: ClassVar[tuple[str, ...]] = ("env",)
    needs_outcomes: ClassVar[bool] = True
    # fmt: on

    def __post_init__(self) -> None:
        refuse_if(
            self.num_actors,
            "This agent has all its policies play the same episodes, which actors do not. Remove "
            "num_actors, and use env_workers for more cores.",
        )

    @property
    def rewards(self) -> RewardSettings:
        """Only the order of whole returns matters."""
        return RewardSettings(gamma=1.0, reward_scale=1.0)

    @property
    def storage(self) -> Storage:
        return Storage(MONITORED_STEPS if self.monitor else 1, "monitor")

    @property
    def pace(self) -> Pace:
        return Pace(1, 1, waits_for="a generation", set_by="population", plays_whole_episodes=True)

    def episodes(self, step: int, length: float) -> int:
        """For each policy. Later policies differ less, so it takes more to tell them apart."""
        growth = 0.5 + 1.5 * min(step / self.search_steps, 1)
        wanted = growth * usual_episodes(self.search_steps, length) / self.population
        return min(max(round(wanted), 1), _MOST_EPISODES)

    def is_ready(self, buffer: Buffer) -> bool:
        return False

    def draw(self, buffer: Buffer, updates: int, step: int) -> tuple[Batches, None]:
        raise TypeError("A generation is scored as it is played, and has no batches.")

    def metrics(self, step: int) -> dict[str, float]:
        return {}
