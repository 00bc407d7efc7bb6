"""Notes the extremes of training, which the verdict holds its few test episodes against."""

import collections
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.evaluation.comparison import Experience
from tfrl.evaluation.statistics import Tails
from tfrl.training.plan import Plan
from tfrl.training.trainer import Callback, Trainer

KEPT = 1_024
_ROWS_TO_GATHER = 1_024  # NumPy is called once for all of them.


class Extremes(Callback):
    def __init__(self, plan: Plan, saved: dict[str, Any]) -> None:
        self._names = [leaf.name for leaf in plan.interface.observations.numbers]
        self._rewards: np.ndarray = saved.get("rewards", np.zeros(0))  # Both tails, in order.
        self._steps, self._episodes = saved.get("steps", 0), saved.get("episodes", 0)
        self._returns = collections.deque(saved.get("returns", ()), KEPT)
        self._ranges: Arrays = saved.get("ranges", {})
        self.longest_episode: int = saved.get("longest_episode", 0)
        self._gathered: list[tuple[Arrays, np.ndarray]] = []

    def on_step(self, trainer: Trainer) -> None:
        if digest := trainer.collector.digest:
            self._gathered.append((digest.ranges, digest.rewards))
            self._steps += digest.steps - len(digest.rewards)
            self._take_in()
        elif move := trainer.move:
            rewards, stepped = move.step.rewards, move.step.stepped
            numbers = {name: move.observations[name] for name in self._names}
            self._gathered.append((numbers, rewards if stepped is None else rewards[stepped]))
            if len(self._gathered) * len(rewards) >= _ROWS_TO_GATHER:
                self._take_in()
        if episodes := trainer.episodes:
            self._episodes += len(episodes["return"])
            self._returns.extend(episodes["return"][-KEPT:].tolist())
            self.longest_episode = max(self.longest_episode, int(episodes["length"].max()))

    def experience(self) -> Experience:
        """Returns are from the last quarter of the episodes, when the policy was much as now."""
        self._take_in()
        recent = np.sort(list(self._returns)[len(self._returns) - min(self._episodes // 4, KEPT) :])
        rewards = Tails(self._rewards[:KEPT], self._rewards[-KEPT:], self._steps)
        return Experience(rewards, Tails(recent, recent, len(recent)), self._ranges)

    def state(self) -> dict[str, Any]:
        self._take_in()
        counts = {
            "steps": self._steps,
            "episodes": self._episodes,
            "longest_episode": self.longest_episode,
        }
        values = {
            "rewards": self._rewards,
            "returns": np.array(self._returns),
            "ranges": self._ranges,
        }
        return {"extremes": counts | values}

    def _take_in(self) -> None:
        if not self._gathered:
            return
        (observations, rewards), self._gathered = zip(*self._gathered, strict=True), []
        paid = np.concatenate(rewards)
        self._steps += len(paid)
        if len(self._rewards) == 2 * KEPT:
            paid = paid[(paid < self._rewards[KEPT - 1]) | (paid > self._rewards[KEPT])]
        if len(paid):
            merged = np.sort(np.concatenate([self._rewards, paid]))
            self._rewards = np.delete(merged, np.s_[KEPT:-KEPT])
        for name in self._names:
            seen = [one[name] for one in observations]
            values = np.concatenate([*seen, self._ranges[name]] if name in self._ranges else seen)
            # Along its last axis, NumPy reduces many times faster.
            values = np.ascontiguousarray(np.moveaxis(values, 0, -1), np.float64)
            self._ranges[name] = np.array([values.min(axis=-1), values.max(axis=-1)])
