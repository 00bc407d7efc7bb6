"""Makes n-step transitions and sequences from the store's single steps."""

from typing import NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.experience.carried import MEMORY
from tfrl.experience.hindsight import HindsightView
from tfrl.experience.rewards import Rewards
from tfrl.experience.sampler import Batches
from tfrl.experience.store import Store

DETOUR = "is_detour"  # An extra: 1 for an action that was chosen with no regard to rewards.


class StoredView(NamedTuple):
    """Stored steps as a loss is to see them."""

    store: Store
    rewards: Rewards

    def observations(self, slots: np.ndarray, side: str = "observation") -> Arrays:
        return self.store.observations(slots, side)

    def outcomes(self, slots: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each step's scaled reward, and its discount."""
        discounts = self.store.take("discount", slots)
        return self.rewards.scaled(self.store.take("reward", slots), discounts), discounts


View = StoredView | HindsightView


def n_step_transitions(view: View, slots: np.ndarray, n: int) -> Batches:
    """Sums up to `n` rewards from each slot on, or as many as its episode has so far.

    A transition's discount is gamma ** k for the k steps that it spans, and 0 only after a true
    termination. A sum stops before a detour, which says nothing of the policy's value.
    """
    store, last, (reward, discount) = view.store, slots, view.outcomes(slots)
    for _ in range(n - 1):
        following, goes_on = store.following(last)
        if DETOUR in store.columns:
            goes_on &= store.take(DETOUR, following) == 0
        last = np.where(goes_on, following, last)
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


def sequences_around(
    view: View, anchors: np.ndarray, burn_in: int, trained: int, n: int, rng: np.random.Generator
) -> tuple[Batches, np.ndarray]:
    """For `[updates, sequences]` slots, gives batches of `sequences * steps` rows, and their slots.

    Each anchor lies at a random place after its sequence's burn-in. No sequence leaves its
    episode: rows beyond the end have no weight. Observations are one more than the steps, and each
    row names its own and its n-step successor by their positions (Kapturowski et al. 2019).
    """
    store = view.store
    steps, (updates, count) = burn_in + trained, anchors.shape
    first, back = anchors, burn_in + rng.integers(trained, size=anchors.shape)
    for distance in range(steps - 1):
        first = np.where(distance < back, store.preceding(first)[0], first)
    walk = [(first, np.ones(anchors.shape, bool))]
    while len(walk) < steps:
        walk.append(store.following(walk[-1][0]))
    slots, is_real = (np.stack(column, axis=-1) for column in zip(*walk, strict=True))

    reward, discount, span = _n_step(*view.outcomes(slots), is_real, n)
    # At an episode's start the stored memory is exact, so nothing has to burn in.
    counts = is_real & ((np.arange(steps) >= burn_in) | store.begins_episode(first)[..., None])
    before, after = (
        view.observations(first[..., None]),
        view.observations(slots, "next_observation"),
    )
    position = np.arange(count)[:, None] * (steps + 1) + np.arange(steps)

    def flat(values: np.ndarray) -> np.ndarray:
        return values.reshape(updates, -1, *values.shape[3:])

    return {
        "observation": {x: flat(np.concatenate([before[x], after[x]], axis=2)) for x in before}
        | {MEMORY: store.take(MEMORY, first)},
        "action": flat(store.take("action", slots)),
        "reward": flat(reward.astype(np.float32)),
        "discount": flat(discount.astype(np.float32)),
        "weight": flat(counts * np.float32(steps / trained)),
        "rows": flat(np.broadcast_to(position, span.shape)),
        "next_rows": flat(position + span),
    }, flat(slots)


def _n_step(
    rewards: np.ndarray, discounts: np.ndarray, is_real: np.ndarray, n: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Sums up to `n` steps along the last axis. Also gives how many each sum spans."""
    reward, discount, span = rewards.copy(), discounts.copy(), np.ones(rewards.shape, np.int64)
    for k in range(1, min(n, rewards.shape[-1])):
        goes_on = is_real[..., k:]
        reward[..., :-k] += goes_on * discount[..., :-k] * rewards[..., k:]
        discount[..., :-k] *= np.where(goes_on, discounts[..., k:], 1)
        span[..., :-k] += goes_on
    return reward, discount, span
