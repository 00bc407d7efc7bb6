"""Sums a run up in `summary.json`, from test episodes that nothing else has played."""

import contextlib
from typing import Any

from tfrl.common.errors import Diverged, RunError
from tfrl.evaluation import findings, held_out
from tfrl.evaluation.episodes import EpisodeStream
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.verdict import Summary, compare, summarize
from tfrl.storage.csv_logs import EVALUATIONS, read_table
from tfrl.storage.folder import RunFolder
from tfrl.training.callbacks.curves import findings_of_training
from tfrl.training.trainer import Callback, Trainer


class Verdict(Callback):
    def __init__(self, folder: RunFolder, test_episodes: EpisodeStream | None) -> None:
        self._folder, self._episodes = folder, test_episodes
        self.summary: Summary = {}

    def on_start(self, trainer: Trainer) -> None:
        self._folder.remove_summary()

    def on_end(self, trainer: Trainer) -> None:
        reason, found = str(trainer.stop_reason), findings_of_training(trainer)
        if trainer.is_interrupted:
            self._write(trainer, reason, found)
        elif self._episodes:
            self._judge_by_playing(trainer, self._episodes, reason, found)
        else:
            self._judge_by_the_log(trainer, reason, found)

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        if isinstance(error, RunError | OSError):
            known = [findings.diverged(error.args[1])] if isinstance(error, Diverged) else []
            with contextlib.suppress(OSError):  # The error may be a full disk.
                self._write(trainer, "error", known + findings_of_training(trainer))

    def _judge_by_playing(
        self, trainer: Trainer, episodes: EpisodeStream, reason: str, found: list[Finding]
    ) -> None:
        plan, policy = trainer.plan, trainer.frozen_policy()
        compared = scores = episodes.score(policy, plan.config.eval_episodes)
        if not trainer.agent.gradient_steps:
            found.append(findings.no_updates(trainer.step, plan.agent.sampler.pace))
        if plan.baseline:
            spent = trainer.step, trainer.logs.wall_seconds
            compared = compare(episodes, policy, scores, plan.baseline, *spent)
            found += findings.about_the_baseline(compared, plan.config.baseline)
        if reason != "stop_at_return":
            curve = read_table(self._folder.path / EVALUATIONS)
            found += findings.about_the_curve(curve, scores.episodes)
        self._write(trainer, reason, found, scores, compared)

    def _judge_by_the_log(self, trainer: Trainer, reason: str, found: list[Finding]) -> None:
        plan, policy = trainer.plan, trainer.agent.policy
        assert plan.dataset
        rows, only_imitates = plan.logged_rows[1], not plan.agent.sampler.needs_outcomes
        if figures := held_out.judge(plan.dataset, rows, plan.config.history, policy.on_stored):
            found += held_out.about_held_out(figures, only_imitates)
        self._write(trainer, reason, found, held_out=figures)

    def _write(
        self,
        trainer: Trainer,
        reason: str,
        found: list[Finding],
        scores: Evaluation | None = None,
        compared: Evaluation | None = None,
        **more: Any,
    ) -> None:
        plan = trainer.plan
        facts = {name: getattr(plan.config, name) for name in ("agent", "env", "baseline")}
        facts |= {"device": plan.device_used, "step": trainer.step}
        facts |= trainer.agent.policy.calibration.figures | more
        summary = summarize(facts, reason, scores, compared, found)
        self.summary = self._folder.write_summary(summary)
