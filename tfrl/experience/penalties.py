"""Charges each step for what it adds to the constrained expressions, at the present multipliers."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.envs.constraints import Constraint
from tfrl.envs.steps import Tally
from tfrl.experience.risks import Risk
from tfrl.experience.store import Store
from tfrl.spaces.interface import Interface

_ROWS_AT_ONCE = 8_192


class Penalties:
    """Stored rewards have the charge taken off, so nothing that reads them knows of constraints.

    Each row's costs are kept beside the store, to charge it anew when the multipliers change.
    """

    def __init__(
        self,
        constraints: Sequence[Constraint],
        interface: Interface,
        streams: int,
        capacity: int,
        steps: int,
    ) -> None:
        self._constraints = constraints
        self._tally = Tally(streams, list(dict.fromkeys(x.expression for x in constraints)))
        self._costs, self._charges = np.zeros((capacity, len(constraints))), np.zeros(capacity)
        self._risks = {
            index: Risk(interface, steps)
            for index, constraint in enumerate(constraints)
            if constraint.fold == "any" and Risk.suits(interface)
        }
        self._multipliers = np.zeros(len(constraints))  # Return, for a unit of each expression.
        self._per_step = np.zeros(len(constraints))  # A step has only its share in a mean.

    def charge(
        self, store: Store, slots: np.ndarray, streams: np.ndarray, channels: Arrays
    ) -> np.ndarray:
        """For rows that have just been stored. Gives what it took off."""
        self._tally.clear(streams[store.begins_episode(slots)])
        before = self._excesses(self._tally.records(streams))
        added = {x.expression: channels[x.expression] for x in self._constraints}
        self._tally.add(streams, np.zeros(len(streams)), added)
        costs = self._excesses(self._tally.records(streams)) - before
        for index, constraint in enumerate(self._constraints):
            if constraint.fold == "mean":  # The changes of a running mean would hide a step's own.
                costs[:, index] = self._excesses(added)[:, index]
        for index, risk in self._risks.items():
            risk.note(store, slots, costs[:, index])
        self._costs[slots], self._charges[slots] = costs, 0
        return self._charge_anew(store, slots)

    def of_episodes(self, records: Arrays) -> np.ndarray:
        """The charges for whole episodes, for an agent that stores no steps."""
        return np.asarray(self._excesses(records) @ self._multipliers)

    def set(self, multipliers: np.ndarray, episode_length: float, store: Store) -> None:
        steps = [episode_length if x.fold == "mean" else 1 for x in self._constraints]
        self._multipliers, self._per_step = multipliers, multipliers / steps
        for risk in self._risks.values():
            risk.fit()
        for start in range(0, len(store), _ROWS_AT_ONCE):
            self._charge_anew(store, np.arange(start, min(start + _ROWS_AT_ONCE, len(store))))

    def state(self, rows: int) -> dict[str, Any]:
        return {
            "rows": [self._costs[:rows], self._charges[:rows]],
            "totals": self._tally.totals,
            "weights": [self._multipliers, self._per_step],
            "risks": [risk.state() for risk in self._risks.values()],
        }

    def restore(self, state: dict[str, Any]) -> None:
        own = self._costs, self._charges, *self._tally.totals
        for values, saved in zip(own, [*state["rows"], *state["totals"]], strict=True):
            values[: len(saved)] = saved
        self._multipliers, self._per_step = state["weights"]
        for risk, saved in zip(self._risks.values(), state["risks"], strict=True):
            risk.restore(saved)

    def _charge_anew(self, store: Store, slots: np.ndarray) -> np.ndarray:
        costs = self._costs[slots]
        for index, risk in self._risks.items():
            sign = self._constraints[index].sign
            costs[:, index] = risk.expected(store, slots, costs[:, index], sign)
        charges = costs @ self._per_step
        store.columns["reward"][slots] += self._charges[slots] - charges
        self._charges[slots] = charges
        return np.asarray(charges)

    def _excesses(self, values: Arrays) -> np.ndarray:
        """`[..., constraints]`. What has no value counts as at its limit."""
        excesses = np.stack([x.excess(values[x.expression]) for x in self._constraints], axis=-1)
        return np.where(np.isfinite(excesses), excesses, 0)
