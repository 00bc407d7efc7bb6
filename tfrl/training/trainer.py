"""An agent with its logs: what the run loop and the user's own loop have in common."""

import warnings
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.schedules import is_due
from tfrl.common.terminal import Say
from tfrl.config.values import as_typed
from tfrl.envs.vector import Step
from tfrl.evaluation.findings import (
    Finding,
    about_rewards,
    about_the_simulator,
    about_values,
    no_updates,
)
from tfrl.spaces.actions import DiscreteActions
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import Row
from tfrl.storage.logs import Logs
from tfrl.training.plan import Plan
from tfrl.training.starting import start_agent

# The share of categorical targets outside the value range that earns a warning.
_MANY_CLIPPED_TARGETS = 0.2


class Trainer:
    def __init__(
        self, plan: Plan, state: dict[str, Any] | None, continues_logs: bool, say: Say
    ) -> None:
        """Starts TensorFlow and builds the agent, from a checkpoint's `state` if there is one."""
        self.plan, self.agent = start_agent(plan, state)
        self.experience, actions = plan.agent.experience, plan.interface.actions
        choices = actions.size if isinstance(actions, DiscreteActions) else 0
        self.logs = Logs(choices, state["logs"] if state and continues_logs else None)
        self._log_every_steps = plan.config.log_every_steps
        self._say, self._said = say, set[str]()
        self._mean_value = 0.0  # In the latest updates.
        # Sparse rewards take a while to find, so their absence is no news before this.
        self._patient_until_step = max(self.experience.ratio.warmup_steps, plan.config.steps // 5)

    def say_what_was_chosen(self) -> None:
        dataset = self.plan.dataset
        read = [*(dataset.describe() if dataset else []), *self.plan.interface.describe()]
        if self.plan.traits.why_lone and not self.experience.is_offline:
            self._say(
                f"There is one copy of the environment in this process, because "
                f"{self.plan.traits.why_lone}. Evaluation waits for an episode's end."
            )
        self._say("\n".join(f"  {line}" for line in read))
        if pairs := [f"{name}={as_typed(value)}" for name, value in self.plan.chosen.items()]:
            self._say(f"Chosen for this task: {' '.join(pairs)}")

    def say_what_is_known_already(self) -> None:
        config = self.plan.config
        for finding in about_the_simulator(self.plan.traits, self.plan.interface):
            self._warn_early(finding)
        ratio, learns_at_once = (
            self.experience.ratio,
            self.experience.is_on_policy or self.experience.is_offline,
        )
        last_cycle_at = config.steps - (
            0 if config.num_actors or learns_at_once else config.num_envs
        )
        if ratio.updates_until(last_cycle_at) + 1e-9 < ratio.updates_per_cycle:
            self._warn_early(no_updates(config.steps, self.experience))

    def hint_about_the_mask(self) -> str:
        is_unused = self.plan.traits.offers_mask and not self.plan.interface.is_masked
        return "If the action was illegal, start a new run with action_mask=true. " * is_unused

    def findings(self) -> list[Finding]:
        """What training alone shows."""
        agent, rewards = self.agent, self.agent.replay.rewards
        return [
            *about_the_simulator(self.plan.traits, self.plan.interface),
            *(about_rewards(rewards, agent.steps) if self.experience.needs_outcomes else ()),
            *about_values(self._mean_value, rewards, agent.gradient_steps),
        ]

    def write_to(self, folder: RunFolder) -> None:
        settings = self.plan.config.as_dict()
        folder.write_config(settings, self.plan.notes())
        self.logs.open(folder.path, settings["info_keys"], settings, self.agent.steps)

    def observe(
        self, observations: Arrays, actions: np.ndarray, step: Step, actor: int | None = None
    ) -> list[Row]:
        """Stores and logs a step, and returns the rows of the episodes that it ended."""
        agent, before = self.agent, self.agent.steps
        agent.observe(observations, actions, step, actor)
        self.logs.actions(actions if step.stepped is None else actions[step.stepped])
        rows = self.logs.episodes(agent.steps, step.episodes)
        self.log_progress(before)
        return rows

    def log_progress(self, since_step: int) -> None:
        agent = self.agent
        if is_due(self._log_every_steps, since_step, agent.steps):
            self.logs.point(agent.steps, agent.gradient_steps, agent.metrics())
            for finding in self.findings():
                if finding.code != "no_reward" or agent.steps >= self._patient_until_step:
                    self._warn_early(finding)

    def log_learning(self, metrics: dict[str, float]) -> None:
        self.logs.learning(metrics)
        self._mean_value = metrics.get("q_mean", self._mean_value)
        if metrics.get("clipped_targets", 0) > _MANY_CLIPPED_TARGETS:
            warnings.warn(
                "Many targets lie outside the atoms' range. Widen value_min and value_max, or "
                "leave them and reward_scale on auto.",
                stacklevel=1,
            )

    def export_record(self) -> dict[str, Any]:
        return self.plan.record() | {"step": self.agent.steps}

    def state(self) -> dict[str, Any]:
        return {
            "plan": self.plan.description(),
            "agent": self.agent.state(),
            "logs": self.logs.state(),
        }

    def _warn_early(self, finding: Finding) -> None:
        if finding.code not in self._said:
            self._said.add(finding.code)
            self._say(f"{finding.code}: {finding.message}")
