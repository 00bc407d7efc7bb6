"""Tests the delivered policy, exports it, and sums the run up in `summary.json`."""

import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

from tfrl.common.errors import Diverged, RunError
from tfrl.common.seeding import derive_seed
from tfrl.config.values import as_plain
from tfrl.evaluation import findings, held_out
from tfrl.evaluation.baselines import CONSTANT, matches, player_for
from tfrl.evaluation.comparison import FEWEST_EPISODES, Comparison, compare
from tfrl.evaluation.constants import best_constant
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Scorecard, free_seconds
from tfrl.evaluation.estimates import Estimator
from tfrl.evaluation.findings import Finding
from tfrl.evaluation.players import ConstantPlayer, PolicyPlayer, Predictor
from tfrl.evaluation.verdict import Summary, summarize
from tfrl.storage.csv_logs import EVALUATIONS, read_table
from tfrl.storage.exports import RunExports
from tfrl.storage.folder import RunFolder
from tfrl.training.callbacks.curves import findings_of_training
from tfrl.training.callbacks.delivery import Delivery
from tfrl.training.callbacks.extremes import Extremes
from tfrl.training.callbacks.validation import Validation
from tfrl.training.trainer import Callback, Trainer

_MOST_OF = 0.6  # The steps that a time budget planned for.
_FOR_THE_SEARCH = 0.4  # Of the test's allowance.


class Verdict(Callback):
    def __init__(
        self,
        folder: RunFolder,
        exports: RunExports,
        delivery: Delivery,
        validation: Validation | None,
        extremes: Extremes,
        seconds_left: Callable[[], float] = lambda: math.inf,
    ) -> None:
        self._seconds_left = seconds_left
        self._folder, self._exports = folder, exports
        self._delivery, self._validation, self._extremes = delivery, validation, extremes
        self._constant: Any = None
        self.summary: Summary = {}

    def on_start(self, trainer: Trainer) -> None:
        self._folder.remove_summary()

    def on_end(self, trainer: Trainer) -> None:
        reason, found = str(trainer.stop_reason), findings_of_training(trainer)
        if trainer.is_interrupted:
            if self._delivery.earlier:  # The signal came after the choice.
                with self._delivery.policy(trainer):
                    self._export(trainer, {})
            self._write(self._summary(trainer, reason, found))
            return
        if not trainer.agent.gradient_steps:
            found.append(findings.no_updates(trainer.step, trainer.plan.agent.sampler.pace))
        if reason == "max_seconds":
            found.append(findings.stopped_early(trainer.step, trainer.plan.config.steps))
        elif reason == "steps" and trainer.step < _MOST_OF * trainer.plan.expected_steps():
            found.append(findings.slowed_down(trainer.step, trainer.plan.expected_steps()))
        with self._delivery.policy(trainer) as policy:
            summary: Summary = {}
            try:
                if self._validation:
                    summary = self._by_playing(trainer, self._validation, policy, reason, found)
                else:
                    summary = self._by_the_log(trainer, policy, reason, found)
            finally:  # Even a test that fails leaves a policy to use.
                self._export(trainer, summary)
        self._write(summary)

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        if isinstance(error, RunError | OSError):
            known = [findings.diverged(error.args[1])] if isinstance(error, Diverged) else []
            with contextlib.suppress(OSError):  # The error may be a full disk.
                self._write(self._summary(trainer, "error", known + findings_of_training(trainer)))

    def _by_playing(
        self,
        trainer: Trainer,
        validation: Validation,
        policy: Predictor,
        reason: str,
        found: list[Finding],
    ) -> Summary:
        plan, experience = trainer.plan, self._extremes.experience()
        compared = self._test(trainer, validation, policy)
        compared.policy.warn_if_cut_short()
        found += findings.about_the_comparison(compared, plan.eval_factory is plan.factory)
        found += findings.about_the_inputs(compared.policy, experience)
        found += findings.about_the_endings(compared)
        found += findings.about_the_constraints(compared)
        # A return that falls while a policy comes to keep its limits has not collapsed.
        if reason != "stop_at_return" and not plan.constraints:
            curve = read_table(self._folder.path / EVALUATIONS)
            # A few episodes that happen to miss a rare loss make a peak that was never real.
            noise = max(compared.policy.evaluation().std_return, experience.rewards.outlying_loss)
            found += findings.about_the_curve(curve, validation.episodes, noise)
        summary = self._summary(trainer, reason, found, compared)
        for one in (one for one in summary["baselines"] if one["name"] == CONSTANT):
            actions = validation.evaluator.probed.interface.actions
            one["action"] = as_plain(actions.to_env(self._constant[None])[0])
        return summary

    def _test(self, trainer: Trainer, validation: Validation, policy: Predictor) -> Comparison:
        """On episodes that no choice has used."""
        plan, evaluator, seconds = trainer.plan, validation.evaluator, free_seconds()
        seconds = min(seconds, self._seconds_left())
        validation.settle_the_cap(trainer, seconds)
        steps = validation.steps_left_for_the_test(trainer.step)
        stream = Stream(derive_seed(plan.config.seed, "test"))
        interface = evaluator.probed.interface
        stand_ins = () if evaluator.plays_matches else plan.baselines
        players = {x.name: player_for(x, interface) for x in stand_ins if x.name != CONSTANT}
        most_seconds = min(max(seconds, trainer.logs.wall_seconds / 4), self._seconds_left())
        allowance = Allowance(evaluator, steps, seconds, most_seconds)
        ours = Scorecard(evaluator, PolicyPlayer(policy, plan.config.eval_epsilon), stream)
        ours.play(FEWEST_EPISODES if evaluator.probed.traits.has_repeated else 1)
        if len(players) < len(stand_ins):
            spare = min(_FOR_THE_SEARCH * steps, steps - validation.least_for_the_test(ours))
            search = Allowance(
                evaluator, spare, _FOR_THE_SEARCH * seconds, _FOR_THE_SEARCH * most_seconds
            )
            guess = self._delivery.typical_action
            self._constant = best_constant(evaluator, validation.stream, guess, ours, search)
            players[CONSTANT] = ConstantPlayer(interface.actions, self._constant)
        theirs = {x.name: Scorecard(evaluator, players[x.name], stream) for x in stand_ins}
        theirs = theirs or matches(plan.baselines, ours)
        return compare(
            ours, theirs, allowance, self._extremes.experience(), plan.config.eval_episodes
        )

    def _by_the_log(
        self, trainer: Trainer, policy: Predictor, reason: str, found: list[Finding]
    ) -> Summary:
        plan, on_stored, decision = trainer.plan, trainer.agent.policy.on_stored, {}
        assert plan.dataset
        rows, only_imitates = plan.logged_rows[1], not plan.agent.sampler.needs_outcomes
        if figures := held_out.judge(plan.dataset, rows, plan.config.history, on_stored):
            found += held_out.about_held_out(figures, only_imitates)
        if figures and plan.dataset.has_rewards:
            estimate = Estimator(plan.dataset, plan.config.seed, rows).estimate(policy)
            figures |= dataclasses.asdict(estimate)
            found += [Finding(**one) for one in figures.pop("findings")]
            decision = {"decision": estimate.decision}
        return self._summary(trainer, reason, found) | {"held_out": figures} | decision

    def _summary(
        self,
        trainer: Trainer,
        reason: str,
        found: list[Finding],
        compared: Comparison | None = None,
    ) -> Summary:
        plan = trainer.plan
        facts = {
            "agent": plan.config.agent,
            "env": plan.config.env,
            "device": plan.device_used,
            "step": trainer.step,
            "delivered_step": None if reason == "error" else self._delivery.step(trainer),
            "simulator_steps": trainer.simulator_steps + plan.traits.steps,
            "baseline": plan.baselines[0].name if plan.baselines else "none",
        }
        return summarize(facts | trainer.agent.policy.calibration.figures, reason, compared, found)

    def _export(self, trainer: Trainer, summary: Summary) -> None:
        record, policy = trainer.plan.record(), trainer.agent.policy
        facts = {"step": self._delivery.step(trainer), "run_step": trainer.step, **policy.record()}
        facts |= {"decision": summary["decision"]} if summary else {}
        if self._validation and self._validation.evaluator.needs_a_cap:
            record["evaluation"]["cap_without_a_limit"] = self._validation.evaluator.cap
        if summary.get("mean_return") is not None:
            record["mean_return"] = summary["mean_return"]
        if not self._exports.ends_with(facts):
            self._exports.add(policy, record | facts)

    def _write(self, summary: Summary) -> None:
        self.summary = self._folder.write_summary(summary)
