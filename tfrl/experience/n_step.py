"""Makes n-step transitions from the store's single steps."""

from typing import Any

import numpy as np

from tfrl.experience.views import View


def n_step_transitions(view: View, slots: np.ndarray, n: int) -> dict[str, Any]:
    """Sums up to `n` rewards from each slot on, or as many as its episode has so far.

    A transition's discount is gamma ** k for the k steps that it spans, and 0 only after a true
    termination.
    """
    store, last, (reward, discount) = view.store, slots, view.outcomes(slots)
    for _ in range(n - 1):
        last, goes_on = store.following(last)
        later_reward, later_discount = view.outcomes(last)
        reward = reward + goes_on * discount * later_reward
        discount = np.where(goes_on, discount * later_discount, discount)
    return {
        "observation": view.observations(slots),
        "action": store.take("action", slots),
        "reward": reward.astype(np.float32),
        "discount": discount.astype(np.float32),
        "next_observation": view.observations(last, "next_observation"),
    }
