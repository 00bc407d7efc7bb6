"""Writes TensorBoard's points, and says what they show as soon as it is known."""

import warnings

from tfrl.common.schedules import is_due
from tfrl.common.terminal import Say
from tfrl.config.fields import AUTO
from tfrl.evaluation import findings
from tfrl.evaluation.findings import Finding
from tfrl.training.collectors import GraphCollector
from tfrl.training.trainer import Callback, Trainer

# The share of categorical targets outside the value range that earns a warning.
_MANY_CLIPPED_TARGETS = 0.2


class Curves(Callback):
    def __init__(self, say: Say) -> None:
        self._say, self._said = say, set[str]()

    def on_start(self, trainer: Trainer) -> None:
        plan, config, pace = trainer.plan, trainer.plan.config, trainer.plan.agent.sampler.pace
        for finding in findings.about_the_simulator(plan.traits, plan.interface):
            self._say_once(finding)
        has_room = pace.leaves_room(config.steps, 0 if config.num_actors else config.num_envs)
        if not has_room and not isinstance(trainer.collector, GraphCollector):  # That rounds up.
            self._say_once(findings.no_updates(config.steps, pace))

    def on_step(self, trainer: Trainer) -> None:
        agent, config = trainer.agent, trainer.plan.config
        is_clipping = trainer.metrics.get("clipped_targets", 0) > _MANY_CLIPPED_TARGETS
        # An automatic range widens by itself.
        if is_clipping and {config.value_min, config.value_max} != {AUTO}:
            warnings.warn(
                "Many targets lie outside the atoms' range. Widen value_min and value_max, or "
                "leave them and reward_scale on auto.",
                stacklevel=1,
            )
        if is_due(config.log_every_steps, trainer.previous_step, agent.steps):
            trainer.logs.point(agent.steps, agent.gradient_steps, agent.metrics())
            # Sparse rewards take a while to find, so their absence is no news at first.
            patience = max(trainer.plan.agent.sampler.pace.warmup_steps, config.steps // 5)
            for finding in findings_of_training(trainer):
                if finding.code != "no_reward" or agent.steps >= patience:
                    self._say_once(finding)

    def _say_once(self, finding: Finding) -> None:
        if finding.code not in self._said:
            self._said.add(finding.code)
            self._say(f"{finding.code}: {finding.message}")


def findings_of_training(trainer: Trainer) -> list[Finding]:
    """What shows without an evaluation."""
    plan, agent, rewards = trainer.plan, trainer.agent, trainer.agent.buffer.rewards
    has_rewards = plan.agent.sampler.needs_outcomes
    return [
        *findings.about_the_simulator(plan.traits, plan.interface),
        *(findings.about_rewards(rewards, agent.steps) if has_rewards else ()),
        *findings.about_values(trainer.metrics.get("q_mean", 0.0), rewards, agent.gradient_steps),
    ]
