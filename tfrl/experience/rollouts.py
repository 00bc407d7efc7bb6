"""Makes a rollout from the store's newest steps."""

from typing import Any

import numpy as np

from tfrl.experience.carried import MEMORY
from tfrl.experience.n_step import n_step_transitions
from tfrl.experience.settings import RolloutSettings
from tfrl.experience.store import STREAM
from tfrl.experience.views import View


def newest_rollout(
    view: View,
    settings: RolloutSettings,
    rng: np.random.Generator,
    updates: int,
) -> dict[str, Any]:
    """One environment's steps in order, then the next one's, as one batch for each update.

    `follows` marks the rows that go on from the row before. `minibatches` is
    `[epochs, minibatches, sequences, steps]`, and holds positions in the batch.
    """
    store = view.store
    newest = np.arange(store.added - settings.rows, store.added) % store.capacity
    slots = newest[np.argsort(store.take(STREAM, newest), kind="stable")]
    successors, goes_on = store.following(slots[:-1])
    follows = np.concatenate([[False], goes_on & (successors == slots[1:])])
    slots, follows = np.tile(slots, (updates, 1)), np.tile(follows, (updates, 1))

    count, sequences, steps = settings.minibatch_shape
    starts = np.tile(np.arange(0, settings.rows, steps), (updates, settings.epochs, 1))
    shuffled = rng.permuted(starts, axis=2)[..., : count * sequences]
    minibatches = shuffled.reshape(updates, -1, count, sequences, 1) + np.arange(steps)

    batches = n_step_transitions(view, slots, 1)
    if MEMORY in store.columns:
        batches["observation"][MEMORY] = store.take(MEMORY, slots)
    return batches | {"extras": {"follows": follows.astype(np.float32), "minibatches": minibatches}}
