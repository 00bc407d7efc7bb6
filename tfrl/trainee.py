"""An agent with its logs: what the run loop and the user's own loop have in common."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tfrl import runtime
from tfrl.envs.batch import Step
from tfrl.plan import Plan
from tfrl.runs.tables import Row
from tfrl.runs.weights import find_weights

# The share of categorical targets outside the value range that earns a warning.
_MANY_CLIPPED_TARGETS = 0.2


class Trainee:
    def __init__(self, plan: Plan, state: dict[str, Any] | None = None) -> None:
        """Starts TensorFlow and builds the agent, from a checkpoint's `state` if there is one."""
        source = plan.config.init_from
        initial = find_weights(Path(source).expanduser()) if source and not state else None
        self.config = runtime.start(plan.config)
        self.plan = dataclasses.replace(plan, config=self.config)
        from tfrl.batch_agent import BatchAgent

        self.agent = BatchAgent(self.config, plan.interface, plan.torso)
        if state:
            self.agent.restore(state["agent"])
        elif isinstance(initial, dict):
            self.agent.warm_start(initial["agent"])

    def open_logs(self, folder: Path | None, state: dict[str, Any] | None) -> None:
        from tfrl.runs.logs import Logs

        actions = self.plan.interface.actions.size if self.config.is_q_learning else 0
        self.logs = Logs(self.config, folder, actions, state)

    def observe(
        self, observations: np.ndarray, actions: np.ndarray, step: Step, actor: int = 0
    ) -> list[Row]:
        """Stores and logs a step, and returns the rows of the episodes that it ended."""
        agent, before = self.agent, self.agent.steps
        agent.observe(observations, actions, step, actor)
        self.logs.actions(actions)
        rows = self.logs.episodes(agent.steps, step.episodes)
        if is_due(self.config.log_every_steps, before, agent.steps):
            self.logs.point(agent.steps, agent.updates, agent.metrics())
        return rows

    def log_learning(self, metrics: dict[str, float]) -> None:
        self.logs.learning(metrics)
        if metrics.get("clipped_targets", 0) > _MANY_CLIPPED_TARGETS:
            warnings.warn(
                f"Many targets lie outside the atoms' range, {self.config.value_min:g} to "
                f"{self.config.value_max:g}. Widen value_min and value_max, or set reward_scale.",
                stacklevel=1,
            )

    def state(self) -> dict[str, Any]:
        return {
            "plan": self.plan.description(),
            "agent": self.agent.state(),
            "logs": self.logs.state(),
        }


def is_due(period: int, before: int, after: int) -> bool:
    """Whether a multiple of `period` was passed. A counter need not land on it; 0 means never."""
    return period > 0 and after // period > before // period
