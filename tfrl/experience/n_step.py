"""Makes n-step transitions from the store's single steps."""

from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.experience.store import Store


def n_step_transitions(
    store: Store, slots: np.ndarray, n: int, rewards_at: Callable[[np.ndarray], np.ndarray]
) -> dict[str, Any]:
    """Sums up to `n` rewards from each slot on, or as many as its episode has so far.

    A transition's discount is gamma ** k for the k steps that it spans, and 0 only after a true
    termination.
    """
    last, reward, discount = slots, rewards_at(slots), store.take("discount", slots)
    for _ in range(n - 1):
        last, goes_on = store.following(last)
        reward = reward + goes_on * discount * rewards_at(last)
        discount = np.where(goes_on, discount * store.take("discount", last), discount)
    return {
        "observation": store.observations(slots),
        "action": store.take("action", slots),
        "reward": reward.astype(np.float32),
        "discount": discount.astype(np.float32),
        "next_observation": store.observations(last, "next_observation"),
    }
