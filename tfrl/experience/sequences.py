"""Makes sequences for recurrent Q-learning from the store's steps (Kapturowski et al. 2019)."""

from typing import Any

import numpy as np

from tfrl.experience.carried import MEMORY
from tfrl.experience.settings import ReplaySettings
from tfrl.experience.views import View

_SHARE_OF_THE_WORST = 0.9


def sequences_around(
    view: View,
    anchors: np.ndarray,
    settings: ReplaySettings,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """For `[updates, sequences]` slots, gives batches of `sequences * steps` rows.

    Each anchor lies at a random place after its sequence's burn-in. No sequence leaves its
    episode: rows beyond the end have no weight. Observations are one more than the steps, and each
    row names its own and its n-step successor by their positions.
    """
    store = view.store
    burn_in, trained = settings.burn_in_steps, settings.batches.sequence_steps
    steps, (updates, count) = burn_in + trained, anchors.shape
    first, back = anchors, burn_in + rng.integers(trained, size=anchors.shape)
    for distance in range(steps - 1):
        first = np.where(distance < back, store.preceding(first)[0], first)
    walk = [(first, np.ones(anchors.shape, bool))]
    while len(walk) < steps:
        walk.append(store.following(walk[-1][0]))
    slots, is_real = (np.stack(column, axis=-1) for column in zip(*walk, strict=True))

    reward, discount, span = _n_step(*view.outcomes(slots), is_real, settings.n_step)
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
        "slots": flat(slots),
    }


def sequence_priorities(errors: np.ndarray, weights: np.ndarray, count: int) -> np.ndarray:
    """From `[updates, count * steps]` to `[updates, count]`: mostly each sequence's worst error."""
    counted = (weights > 0).reshape(len(errors), count, -1)
    errors = errors.reshape(counted.shape) * counted
    mean = errors.sum(axis=2) / np.maximum(counted.sum(axis=2), 1)
    return np.asarray(_SHARE_OF_THE_WORST * errors.max(axis=2) + (1 - _SHARE_OF_THE_WORST) * mean)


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
