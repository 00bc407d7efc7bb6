"""Holds a run to its time budget by changing its numbers of steps, which it records."""

import collections
import dataclasses
from typing import Any

from tfrl.common import clock
from tfrl.common.schedules import is_due
from tfrl.storage.folder import RunFolder
from tfrl.training.budget import Budget, Costs
from tfrl.training.callbacks.validation import Validation
from tfrl.training.trainer import Callback, Trainer

_FOR_THE_CHOICE, _FOR_CALIBRATION = 0.55, 0.4  # Of the time that the end has to spare.
_LEAST_FOR_THE_TEST = 0.015  # Of the budget.
_RIVALS, _CALIBRATION_EPISODES = 4, (4, 200)


class Deadline(Callback):
    """It comes before the callbacks that ask for the steps, so they do as in a repeat."""

    def __init__(
        self, budget: Budget, costs: Costs, folder: RunFolder, validation: Validation | None
    ) -> None:
        self._budget, self._costs, self._folder, self._validation = (
            budget,
            costs,
            folder,
            validation,
        )
        self._laps: collections.deque[float] = collections.deque([0.0], maxlen=2)
        self._evaluation: Any = None

    def on_start(self, trainer: Trainer) -> None:
        self._costs = self._costs.with_policy(trainer.plan, trainer.agent)
        self._cycle = trainer.plan.agent.sampler.pace.cycle_steps(trainer.plan.config.num_envs)
        self._last, self._first = clock.now(), (clock.now(), trainer.step)
        self._reckon(trainer)

    def on_step(self, trainer: Trainer) -> None:
        if not is_due(self._cycle, trainer.previous_step, trainer.step) or trainer.stop_reason:
            return
        now, steps = clock.now(), trainer.plan.config.steps
        self._laps.append(now - self._last)  # One of two may hold an evaluation, or compiling.
        self._last = now
        if trainer.logs.last_evaluation is not self._evaluation:
            self._reckon(trainer)
        spare = self._budget.end - now - self._for_the_end - min(self._laps)
        if trainer.step < steps and spare > 0:
            return
        more = 0.0
        if spare > self._budget.spare_share * self._budget.seconds:
            more = 0.9 * spare * (trainer.step - self._first[1]) / (now - self._first[0])
        wanted = int(trainer.step + more) // self._cycle * self._cycle
        if (wanted := int(min(wanted, self._budget.most_steps))) != steps:
            self._record(trainer, steps=wanted)

    def on_stop(self, trainer: Trainer) -> None:
        if trainer.is_interrupted or not self._validation:
            return
        self._reckon(trainer)
        config, costs = trainer.plan.config, self._costs
        spare = max(0, self._before_the_export - costs.of_the_least_verdict(trainer.plan))
        spare, changes = max(0, spare + costs.export - self._budget.kept), dict[str, Any]()
        if costs.calibrates and config.calibration_episodes is None:
            fewest, most = _CALIBRATION_EPISODES
            affordable = _FOR_CALIBRATION * spare / (costs.of_episodes(10) / 10)
            changes["calibration_episodes"] = int(min(max(affordable, fewest), most))
            spare *= 1 - _FOR_CALIBRATION
        episodes = 1.0
        while episodes < 1e5 and _RIVALS * costs.of_episodes(episodes) < _FOR_THE_CHOICE * spare:
            episodes *= 1.1
        choice = {"choice": int(_RIVALS * (episodes - 1) * costs.episode_steps)}
        self._record(trainer, budget_steps=choice | config.budget_steps, **changes)

    def seconds_for_the_test(self) -> float:
        """A run that is late goes a little further over, for a verdict that says something."""
        return max(_LEAST_FOR_THE_TEST * self._budget.seconds, self._before_the_export)

    @property
    def _before_the_export(self) -> float:
        return self._budget.left - self._costs.export

    def _reckon(self, trainer: Trainer) -> None:
        self._evaluation = trainer.logs.last_evaluation
        if self._validation and (length := self._validation.episode_steps):
            self._costs = dataclasses.replace(self._costs, episode_steps=length)
        plan, costs = trainer.plan, self._costs
        self._for_the_end = costs.of_the_end(plan, plan.config.steps, self._budget)
        if plan.traits.why_lone:  # It plays its last episode to the end.
            self._for_the_end += costs.of_episodes(1)

    def _record(self, trainer: Trainer, **changes: Any) -> None:
        trainer.plan = plan = trainer.plan.with_settings(**changes)
        self._folder.write_config(plan.config.as_dict(), plan.notes())
