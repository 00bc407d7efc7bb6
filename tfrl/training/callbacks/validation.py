"""Scores the policy on the validation episodes, which are the same each time."""

import math
import warnings
from typing import Any

from tfrl.common.errors import suggestion
from tfrl.common.schedules import is_due
from tfrl.evaluation.episodes import EpisodeStream
from tfrl.evaluation.scores import Evaluation
from tfrl.training.trainer import Callback, Trainer


class Validation(Callback):
    def __init__(self, episodes: EpisodeStream) -> None:
        self._episodes, self._evaluator = episodes, episodes.evaluator
        self._unseen_info_keys = set(self._evaluator.protocol.info_keys)
        self._last_chance = 0  # The latest step at which the environment was free.

    def on_start(self, trainer: Trainer) -> None:
        self._last_chance = trainer.step - trainer.collector.steps_into_episode

    def on_step(self, trainer: Trainer) -> None:
        for row in trainer.episodes if self._unseen_info_keys else ():
            self._unseen_info_keys -= {key for key, value in row.items() if not math.isnan(value)}
        if trainer.collector.steps_into_episode:
            return
        config, step = trainer.plan.config, trainer.step
        if is_due(config.eval_every_steps, self._last_chance, step) or step >= config.steps:
            self._evaluate(trainer)
        self._last_chance = step

    def on_end(self, trainer: Trainer) -> None:
        if not trainer.is_interrupted and trainer.logs.evaluation_at(trainer.step) is None:
            self._evaluate(trainer)

    def state(self) -> dict[str, Any]:
        return {"failed_evaluation_episodes": self._evaluator.failed}

    def _evaluate(self, trainer: Trainer) -> None:
        result = self._episodes.score(trainer.frozen_policy(), trainer.plan.config.eval_episodes)
        self._warn_of_unseen_info_keys(result)
        trainer.evaluation = trainer.logs.evaluation(trainer.step, result.scores())

    def _warn_of_unseen_info_keys(self, result: Evaluation) -> None:
        seen = self._evaluator.info_keys_seen()
        for key in sorted(self._unseen_info_keys):
            if all(map(math.isnan, result.info[key])):
                warnings.warn(
                    f"info_keys: no episode so far had a value for '{key}'.{suggestion(key, seen)} "
                    f"The keys of info are: {', '.join(seen) or 'none'}.",
                    stacklevel=1,
                )
        self._unseen_info_keys.clear()
