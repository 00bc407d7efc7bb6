"""What reading a dataset gives."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import NamedTuple

from gymnasium.spaces import Space

from tfrl.experience.episodes import Episodes
from tfrl.spaces.interface import Interface


class Wanted(NamedTuple):
    interface: Interface | None  # The environment's, if there is one.
    # Otherwise this makes one from the data's two spaces, and the values of a single choice.
    interface_for: Callable[[Space, Space, Sequence[str]], Interface]
    needs_outcomes: bool


@dataclasses.dataclass(frozen=True)
class Dataset:
    episodes: Episodes
    interface: Interface
    columns: dict[str, list[str]]  # By role, for a table.
    has_rewards: bool = True

    def describe(self) -> list[str]:
        episodes = self.episodes
        line = (
            f"dataset: {episodes.is_step.sum():,} steps in {episodes.count:,} episodes, of which "
        )
        roles = (
            f"{role} = {', '.join(names[:12])}{', ...' * (len(names) > 12)}"
            for role, names in self.columns.items()
        )
        return [f"{line}{episodes.terminated.sum():,} terminated", *(f"  {role}" for role in roles)]
