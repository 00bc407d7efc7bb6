"""An agent with its logs: what the run loop and the user's own loop have in common."""

import warnings
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.schedules import is_due
from tfrl.envs.batch import Step
from tfrl.spaces.actions import DiscreteActions
from tfrl.storage.folder import RunFolder
from tfrl.storage.log_reading import Row
from tfrl.storage.logs import Logs
from tfrl.training.plan import Plan
from tfrl.training.starting import start_agent

# The share of categorical targets outside the value range that earns a warning.
_MANY_CLIPPED_TARGETS = 0.2


class Trainer:
    def __init__(self, plan: Plan, state: dict[str, Any] | None, continues_logs: bool) -> None:
        """Starts TensorFlow and builds the agent, from a checkpoint's `state` if there is one."""
        self.plan, self.agent = start_agent(plan, state)
        actions = plan.interface.actions
        choices = actions.size if isinstance(actions, DiscreteActions) else 0
        self.logs = Logs(choices, state["logs"] if state and continues_logs else None)
        self._log_every_steps = plan.config.log_every_steps

    def write_to(self, folder: RunFolder) -> None:
        settings = self.plan.config.as_dict()
        folder.write_config(settings, self.plan.notes())
        self.logs.open(folder.path, settings["info_keys"], settings, self.agent.steps)

    def observe(
        self, observations: Arrays, actions: np.ndarray, step: Step, source: int = 0
    ) -> list[Row]:
        """Stores and logs a step, and returns the rows of the episodes that it ended."""
        agent, before = self.agent, self.agent.steps
        agent.observe(observations, actions, step, source)
        self.logs.actions(actions)
        rows = self.logs.episodes(agent.steps, step.episodes)
        if is_due(self._log_every_steps, before, agent.steps):
            self.logs.point(agent.steps, agent.schedule.updates, agent.metrics())
        return rows

    def log_learning(self, metrics: dict[str, float]) -> None:
        self.logs.learning(metrics)
        if metrics.get("clipped_targets", 0) > _MANY_CLIPPED_TARGETS:
            warnings.warn(
                "Many targets lie outside the atoms' range. Widen value_min and value_max, or set "
                "reward_scale.",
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
