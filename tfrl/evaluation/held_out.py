"""Compares a policy with logged episodes that it never saw."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.datasets.dataset import Dataset, actions_in
from tfrl.evaluation.findings import Finding
from tfrl.experience.store import SIDES, Store

_MOST_ROWS, _ROWS_AT_ONCE = 20_000, 256
_NEARLY_ALL, _NEXT_TO_NOTHING = 0.98, 0.05


def store_of(dataset: Dataset, which: np.ndarray, history: int) -> Store:
    interface, actions = dataset.interface, dataset.interface.actions
    fields = {"action": arrays.Field(actions.shape, actions.dtype)}
    store = Store(max(1, int(which.sum())), 1, interface.leaves, fields, history)
    for steps in dataset.episodes.steps(which):
        store.extend({name: steps[name] for name in (*SIDES, "action")}, steps["ended"])
    return store


def judge(
    dataset: Dataset, which: np.ndarray, history: int, predict: Callable[[Arrays], Arrays]
) -> dict[str, Any] | None:
    """None if no row is held out. `predict` takes observations as a store gives them."""
    actions = dataset.interface.actions
    if not which.any():
        return None
    store = store_of(dataset, which, history)
    slots = np.unique(np.linspace(0, len(store) - 1, _MOST_ROWS).round().astype(np.int64))
    batches = np.array_split(slots, -(-len(slots) // _ROWS_AT_ONCE))
    outputs = arrays.concatenate([predict(store.observations(some)) for some in batches])
    chosen = actions_in(outputs, actions).reshape(len(slots), -1)
    logged, choices = store.take("action", slots).reshape(len(slots), -1), len(actions.choices)

    count = store.begins_episode(np.arange(len(store))).sum()
    figures: dict[str, Any] = {"steps": len(store), "episodes": int(count)}
    if choices:
        counts = [np.unique(column, return_counts=True)[1] for column in logged.T[:choices]]
        figures["agreement"] = float((chosen == logged)[:, :choices].mean())
        figures["agreement_of_a_constant"] = float(np.mean([x.max() / len(slots) for x in counts]))
    if actions.amounts:
        error = np.square(chosen - logged)[:, choices:].mean()
        spread = logged[:, choices:].var(0).mean()
        figures["explained_variance"] = float(1 - error / spread) if spread else 1.0
    return figures


def about_held_out(figures: dict[str, Any], only_imitates: bool) -> Iterator[Finding]:
    shares = [figures[name] for name in ("agreement", "explained_variance") if name in figures]
    # Each gain is the share of a constant's errors that the policy avoids, however rare they are.
    gains = [figures["explained_variance"]] if "explained_variance" in figures else []
    if (constant := figures.get("agreement_of_a_constant", 1)) < 1:
        gains.append((figures["agreement"] - constant) / (1 - constant))
    if only_imitates and max(gains, default=1) < _NEXT_TO_NOTHING:
        yield Finding(
            "unexplained_actions",
            "The policy predicts the logged actions no better than a constant does. The decisions "
            "may have rested on something that is not in the observation. Add columns, or history.",
        )
    if not only_imitates and min(shares) >= _NEARLY_ALL:
        yield Finding(
            "little_variety",
            "The policy repeats nearly every logged action. If the log almost never tries another "
            "action in a like state, no method can find a better one in it. Log some variation.",
        )
