"""Stored steps as a loss is to see them. Samplers read the store through one of these."""

from typing import Protocol

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.experience.rewards import Rewards
from tfrl.experience.store import Store


class View(Protocol):
    store: Store

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays: ...

    def outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's reward, scaled and clipped, and its discount."""


class PlainView:
    def __init__(self, store: Store, rewards: Rewards) -> None:
        self.store, self._rewards = store, rewards
        # Rows from format 1 come before this one. They are n-step sums, scaled and clipped.
        self.first_raw_row = 0

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays:
        return self.store.observations(slots, side)

    def outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        store, stored = self.store, self.store.take("reward", slots)
        rewards = self._rewards.scaled(stored)
        if store.added - len(store) < self.first_raw_row:
            rewards = np.where(store.numbers(slots) < self.first_raw_row, stored, rewards)
        return rewards, store.take("discount", slots)
