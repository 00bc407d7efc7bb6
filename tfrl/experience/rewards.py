"""What rewards have been seen, and the scale that makes their units not matter."""

import math
from typing import Any

import numpy as np

from tfrl.config.fields import AUTO
from tfrl.experience.settings import RewardSettings

# Under reward_scale=auto, the largest discounted return seen so far is scaled to this.
SCALED_RETURN_BOUND = 10.0
# How fast the scale follows, as a multiple of the learning rate. A network keeps up with this, so
# a rare large reward needs no conversion of its outputs.
_SCALE_SPEED = 2.0


def share_to_follow(updates: int, learning_rate: float) -> float:
    return min(1.0, _SCALE_SPEED * learning_rate * updates)


def _extremes(values: np.ndarray) -> tuple[float, float]:
    """On a few numbers, `argmin` takes a quarter of the time of `min`."""
    return values.item(values.argmin()), values.item(values.argmax())


class Rewards:
    """No constant here has the unit of rewards.

    So rewards that are multiplied by a power of two give scaled rewards with the very same bits.
    """

    def __init__(self, settings: RewardSettings, streams: int) -> None:
        self._settings = settings
        self._is_auto = settings.reward_scale == AUTO
        self._sums = np.zeros(streams)  # Discounted, since each stream's last termination.
        self.largest_return = 0.0
        self.lowest, self.highest, self.has_terminated = math.inf, -math.inf, False
        self._followed: float | None = None

    @property
    def scale(self) -> float:
        if not self._is_auto:
            return float(self._settings.reward_scale)
        return self._followed or 1.0

    def observe(self, rewards: np.ndarray, terminated: np.ndarray, streams: np.ndarray) -> None:
        lowest, highest = _extremes(rewards)
        self.lowest, self.highest = min(self.lowest, lowest), max(self.highest, highest)
        sums = self._sums[streams] * self._settings.gamma + self.clipped(rewards)
        self.largest_return = max(self.largest_return, *map(abs, _extremes(sums)))
        if np.count_nonzero(terminated):
            self.has_terminated = True
            sums[terminated] = 0
        self._sums[streams] = sums

    def observe_in_order(self, rewards: np.ndarray, terminated: np.ndarray) -> None:
        """Successive steps of a log. Each pass doubles the steps that a sum reaches back."""
        sums, reach = self.clipped(rewards).copy(), 1
        decay = self._settings.gamma * ~np.append(True, terminated[:-1])
        while reach < len(sums) and decay.any():
            sums[reach:] += decay[reach:] * sums[:-reach]
            decay[reach:] = decay[reach:] * decay[:-reach]
            reach *= 2
        self.note(rewards)
        self.largest_return = max(self.largest_return, float(np.abs(sums).max()))
        self.has_terminated |= bool(terminated.any())

    def note(self, rewards: np.ndarray) -> None:
        """Rewards that learning will meet, though no environment may have paid them."""
        self.lowest = min(self.lowest, float(rewards.min()))
        self.highest = max(self.highest, float(rewards.max()))
        self.largest_return = max(self.largest_return, float(np.abs(self.clipped(rewards)).max()))

    def follow(self, updates: int, learning_rate: float) -> None:
        """Moves an automatic scale for the updates to come. The first reward sets it at once."""
        if self._is_auto and self.largest_return:
            wanted = SCALED_RETURN_BOUND / self.largest_return
            scale = self._followed or wanted
            self._followed = scale * (wanted / scale) ** share_to_follow(updates, learning_rate)

    def start_from(self, scale: float) -> None:
        """For weights that were trained at this scale."""
        self._followed = scale

    def clipped(self, rewards: np.ndarray) -> np.ndarray:
        limit = self._settings.reward_clip
        return rewards if limit is None else np.clip(rewards, -limit, limit)

    def state(self) -> dict[str, Any]:
        return {
            "sums": self._sums,
            "seen": [self.largest_return, self.lowest, self.highest, self.has_terminated],
            "followed": self._followed,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._sums[:], self._followed = state["sums"], state["followed"]
        self.largest_return, self.lowest, self.highest, self.has_terminated = state["seen"]
