"""What rewards have been seen, and the scale and offset that make their units not matter."""

import math
from typing import Any

import numpy as np

from tfrl.config.fields import AUTO
from tfrl.experience.settings import RewardSettings

# Under reward_scale=auto, the size of the largest usual discounted return is scaled to this.
SCALED_RETURN_BOUND = 10.0
# How fast the scale follows, as a multiple of the learning rate. A network keeps up with this, so
# a rare large reward needs no conversion of its outputs.
_SCALE_SPEED = 2.0
_USUAL_SHARE, _MARGIN = 0.9, 2.0
_FAR_FROM_CENTRE = 5.0  # In sizes of a usual reward.
_ORDINARY, _OUTSIZED = 3.0, 10.0  # Multiples of what is usual.
STEEP = 10.0  # From this steepness on, losses are far beyond the usual returns.
_GREATEST_ZOOM = 1e12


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
        self._followed: float | None = None  # The scale at which the largest return would fit.
        self.zoom = 1.0  # How much larger the scale is than that.
        # Networks learn returns less this. That is exact: a termination forfeits it.
        self.offset = 0.0
        # While all episodes are equally long, no action can avoid that. So every step then gives up
        # this same share of the offset.
        self.even_leak = 0.0
        self._usual_return = 0.0  # Its size, less the offset. Zero while it is unknown.
        self._worst_share = 1.0  # Of the largest return, that which the offset leaves of the worst.
        self._has_outliers = False

    @property
    def scale(self) -> float:
        if not self._is_auto:
            return float(self._settings.reward_scale)
        return (self._followed or 1.0) * self.zoom

    @property
    def has_outsized_losses(self) -> bool:
        return self._has_outliers and self.zoom > _ORDINARY

    @property
    def highest_return(self) -> float:
        """Scaled: that of the highest reward at every step. It is at least 0, which is hopeful."""
        gamma, highest = self._settings.gamma, max(self.highest, 0)
        return (highest / (1 - gamma) - self.offset) * self.scale if gamma < 1 else math.inf

    @property
    def steepness(self) -> float:
        """How many times the worst return exceeds a usual one."""
        return max(self.zoom * self._worst_share, 1)

    def values(self) -> np.ndarray:
        return np.array([self.scale, self.offset, self.steepness], np.float32)

    def scaled(self, rewards: np.ndarray, discounts: np.ndarray) -> np.ndarray:
        """Stored rewards, as a loss is to see them."""
        if self.offset:
            rewards = rewards - self.offset * (self.even_leak or 1 - discounts)
        return rewards * self.scale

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

    def narrow(self, rewards: np.ndarray, discounts: np.ndarray, length: int = 0) -> None:
        """Takes a sample of recent steps, and the `length` of episodes if all have had the same.

        A large gain always counts, since a policy seeks it. A large loss counts only while it is
        common, since a policy learns to avoid it.
        """
        median, leak = (np.quantile(x, 0.5, method="lower") for x in (rewards, 1 - discounts))
        if not (self._is_auto and leak):
            return
        lowest, highest = self.clipped(np.array([self.lowest, self.highest]))

        def usual_size(centre: float) -> float:
            sizes = np.abs(rewards - centre)
            least = np.quantile(sizes[sizes > 0], 1 - _USUAL_SHARE) if sizes.any() else 0
            return float(_MARGIN * max(np.quantile(sizes, _USUAL_SHARE), least))

        centre, may_end = self.offset * (self.even_leak or leak), self.has_terminated and leak < 1
        spread = max(highest - median, usual_size(median))
        is_far = abs(median - centre) > _FAR_FROM_CENTRE * spread > 0
        self.even_leak = 0.0
        if may_end and length and (is_far or centre):
            leak = self.even_leak = 1 - self._settings.gamma * (1 - 1 / length)
            may_end = False
        if may_end and median < 0:  # An end is then a gain as large as the offset.
            centre = 0.0
        elif is_far:
            centre = median
        self.offset = float(centre / leak)
        worst, size = centre - lowest + may_end * self.offset, usual_size(centre)
        if size:  # Losses that have shrunk so far will shrink further, and the tail holds the rest.
            size /= np.clip(worst / size / _ORDINARY, 1, _OUTSIZED)
        if size := max(size, highest - centre):
            self._usual_return = float(size / leak)
            self._worst_share = min(float(worst / leak / self.largest_return), 1.0)
            self._has_outliers = bool(worst > _OUTSIZED * size)

    def follow(self, updates: int, learning_rate: float) -> None:
        """Moves an automatic scale for the updates to come. The first reward sets it at once."""
        if self._is_auto and self.largest_return:
            wanted = SCALED_RETURN_BOUND / self.largest_return
            scale = self._followed or wanted
            self._followed = scale * (wanted / scale) ** share_to_follow(updates, learning_rate)

    def zoom_in(self, share: float) -> None:
        """Goes this share of the way to the scale at which usual returns fit."""
        if self._usual_return:
            usual = max(self._usual_return, self.highest - max(self.offset, 0))
            wanted = min(max(self.largest_return / usual, 1), _GREATEST_ZOOM)
            self.zoom *= (wanted / self.zoom) ** share

    def start_from(self, scale: float, offset: float = 0.0, steepness: float = 1.0) -> None:
        """For weights that were trained with these `values`."""
        self._followed, self.offset, self.zoom = scale / steepness, offset, steepness
        self._usual_return = SCALED_RETURN_BOUND / scale if offset or steepness > 1 else 0.0

    def clipped(self, rewards: np.ndarray) -> np.ndarray:
        limit = self._settings.reward_clip
        return rewards if limit is None else np.clip(rewards, -limit, limit)

    def state(self) -> dict[str, Any]:
        return {
            "sums": self._sums,
            "seen": [self.largest_return, self.lowest, self.highest, self.has_terminated],
            "followed": self._followed,
            "narrowed": [self.zoom, self.offset, self._usual_return, self._worst_share],
            "has_outliers": self._has_outliers,
            "even_leak": self.even_leak,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self._sums[:], self._followed = state["sums"], state["followed"]
        self.largest_return, self.lowest, self.highest, self.has_terminated = state["seen"]
        self.zoom, self.offset, self._usual_return, self._worst_share = state["narrowed"]
        self._has_outliers, self.even_leak = state["has_outliers"], state["even_leak"]
