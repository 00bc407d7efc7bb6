"""Fits a request to its task: the agent, the interface, the copies and the memory."""

import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from gymnasium import Space

from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.common.errors import UsageError
from tfrl.config.fields import AUTO
from tfrl.config.files import Layer
from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.datasets.reading import read_dataset
from tfrl.envs.probe import ProbedEnv
from tfrl.experience.footprint import comfortable_capacity, refuse_if_too_large
from tfrl.spaces.action_spaces import actions_for
from tfrl.spaces.interface import Interface, Spaces
from tfrl.spaces.settings import SpaceSettings
from tfrl.training.plan import Plan

_COPIES_OF_A_ROLLOUT = 10  # In the store, on its way to the device, and as floats.


def fitting_agents(space: Space, is_offline: bool = False) -> list[str]:
    actions_for(space)  # Explains a space that no agent can act in.
    return [
        name
        for name, algorithm in AGENTS.items()
        if algorithm.actions.cover(space) and algorithm.experience.is_offline == is_offline
    ]


def fitting_agent(agent: str, space: Space) -> str:
    fitting = fitting_agents(space, agent != AUTO and AGENTS[agent].experience.is_offline)
    if agent == AUTO:
        return next(name for name in fitting if name == AGENTS[name].recommended)
    if agent not in fitting:
        raise UsageError(f"{agent} cannot act in {space}. These agents can: {', '.join(fitting)}.")
    return agent


def agent_for_the_sources(agent: str, given: Mapping[str, Any]) -> str:
    """Refuses an agent that lacks what it learns from. On a dataset alone, `auto` is settled."""
    offline = [name for name, algorithm in AGENTS.items() if algorithm.experience.is_offline]
    if agent in offline and not given.get("dataset"):
        raise UsageError(f"{agent} learns from logged episodes. Name them with --dataset.")
    if given.get("env") or agent in offline:
        return agent
    if not given.get("dataset"):
        raise UsageError("Name an environment with --env, such as --env=Pendulum.")
    if agent != AUTO:
        raise UsageError(
            f"{agent} needs --env, since on a log alone it overrates actions that were never "
            f"tried. Use {' or '.join(offline)}."
        )
    return next(name for name in offline if name == AGENTS[name].recommended)


def dataset_for(
    agent: str, given: Mapping[str, Any], reading: SpaceSettings, interface: Interface | None
) -> Dataset | None:
    """`interface` is the environment's, if there is one."""
    experience = AGENTS[agent].experience
    if not given.get("dataset") or experience.is_on_policy:
        return None

    def of_the_data(observations: Space, actions: Space, choice: Sequence[str]) -> Interface:
        spaces = Spaces(observations, actions)
        return interface_for(spaces, agent, reading, {"actions": given.get("actions") or choice})

    wanted = Wanted(interface, of_the_data, experience.needs_outcomes)
    return read_dataset(given["dataset"], given.get("dataset_columns", {}), wanted)


def interface_for(
    env: Any, agent: str, reading: SpaceSettings, given: Mapping[str, Any]
) -> Interface:
    return Interface.of(env, reading, AGENTS[agent].actions, given.get("actions", ()))


def copies_of(probed: ProbedEnv, given: Mapping[str, Any], stored: Layer | None) -> dict[str, Any]:
    """The `num_envs` that the simulator dictates, if it does."""
    name, why, vector = probed.factory.name, probed.traits.why_lone, probed.vector
    workers, asked = given.get("env_workers", 0), given.get("num_envs")
    if probed.factory.is_instance and (workers or given.get("num_actors")):
        raise UsageError(
            "env_workers and num_actors make their own copies, so they need an id or a function "
            "that makes an environment, and not one that is already made."
        )
    if vector is not None and asked not in (None, vector.num_envs):
        raise UsageError(f"The VectorEnv has {vector.num_envs} environments. Remove num_envs.")
    if vector is not None:
        return {"num_envs": vector.num_envs}
    if not why:
        return {}
    possible = stored.values["num_envs"] if stored else workers or 1
    if asked not in (None, possible) and not stored:
        fix = "" if probed.factory.is_instance else f" env_workers={asked} gives each a process."
        warnings.warn(
            f"num_envs is {possible}, not {asked}: a process can have only one {name}, because "
            f"{why}.{fix}",
            stacklevel=1,
        )
    return {"num_envs": possible}


def task_of(interface: Interface, is_atari: bool = False, limit: int | None = None) -> Task:
    observations = interface.observations
    has_only_categories = all(leaf.categories for leaf in observations.leaves)
    kind = "atari" if is_atari and observations.kind == "image" else observations.kind
    return Task(kind, has_only_categories, interface.actions.size, limit)


def fitting_in_memory(plan: Plan, given: Mapping[str, Any]) -> Plan:
    capacity, needed = plan.config.replay_capacity, plan.replay_bytes
    if plan.agent.experience.is_on_policy:
        copies = 1 if plan.config.monitor else _COPIES_OF_A_ROLLOUT
        refuse_if_too_large("rollout_steps", plan.config.rollout_steps, copies * needed)
    elif "replay_capacity" in given:
        refuse_if_too_large("replay_capacity", capacity, needed)
    elif (smaller := comfortable_capacity(capacity, needed)) < capacity:
        warnings.warn(
            f"The default replay_capacity of {capacity:,} would take {needed / 1e9:,.1f} GB, over "
            f"half of this machine's memory, so it is {smaller:,}.",
            stacklevel=1,
        )
        return plan.with_settings(replay_capacity=smaller)
    return plan
