"""Starts TensorFlow for a plan, builds its agent, and opens its logs."""

import dataclasses
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.backend.devices import Device, open_device, usual_execution
from tfrl.envs.goals import Goals
from tfrl.spaces.actions import DiscreteActions
from tfrl.storage.folder import RunFolder, exported_variables, find_weights
from tfrl.storage.logs import Logs
from tfrl.training.plan import Plan

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent
    from tfrl.agents.policy import PolicyGraph


def start_device(plan: Plan) -> tuple[Plan, Device]:
    """Returns the plan with the device, threads and execution mode that are really in use."""
    settings, has_convolutions = plan.agent.device, plan.agent.inputs.has_convolutions
    device = open_device(
        settings.device, settings.threads, has_convolutions, settings.mixed_precision
    )
    execution, usual = settings.execution, usual_execution(device.kind, has_convolutions)
    if (
        plan.device_used
        and execution == usual_execution(plan.device_used, has_convolutions) != usual
    ):
        warnings.warn(
            f"This run moves from the {plan.device_used.upper()} to the {device.kind.upper()}, so "
            f"execution changes from {execution} to {usual}.",
            stacklevel=1,
        )
        execution = usual
    plan = plan.with_settings(threads=device.threads, execution=execution or usual)
    return dataclasses.replace(plan, device_used=device.kind), device


def start_agent(
    plan: Plan, state: dict[str, Any] | None, goals: Goals | None = None
) -> tuple[Plan, "LearningAgent"]:
    """From a checkpoint's `state` if there is one, or else from `init_from` or from scratch."""
    source = None if plan.config.imitate else plan.config.init_from
    initial = find_weights(Path(source).expanduser()) if source and not state else None
    plan, device = start_device(plan)
    from tfrl.agents import warm_start
    from tfrl.agents.agent import LearningAgent

    agent = LearningAgent(plan.agent, device)
    agent.buffer.goals = goals
    if plan.dataset:
        agent.add_dataset(plan.dataset.episodes, plan.logged_rows[0])
    if state:
        agent.restore(state["agent"])
    elif isinstance(initial, Path):
        variables = exported_variables(initial, device, warm_start.exported_names(agent))
        warm_start.from_export(agent, variables)
    elif initial:
        warm_start.from_checkpoint(agent, initial["agent"])
    return plan, agent


def stored_policy(state: dict[str, Any], plan: Plan, device: Device) -> "PolicyGraph":
    from tfrl.agents.model import Model
    from tfrl.agents.policy import PolicyGraph

    model = Model(plan.agent, device)
    model.restore(state["agent"]["variables"], model.variables)
    policy = PolicyGraph(model, plan.agent.interface)
    policy.calibration.restore(state["agent"]["calibration"])
    return policy


def open_logs(
    plan: Plan, step: int, folder: RunFolder | None, state: dict[str, Any] | None
) -> Logs:
    """Records the settings too. With no `folder`, nothing is written."""
    actions, settings = plan.interface.actions, plan.config.as_dict()
    logs = Logs(actions.size if isinstance(actions, DiscreteActions) else 0, state)
    if folder:
        folder.write_config(settings, plan.notes())
        logs.open(folder.path, (*plan.traits.channels, *plan.info_keys), settings, step)
    return logs
