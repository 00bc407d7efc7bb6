"""Which agents suit a task's actions and sources, and which of them `auto` stands for."""

from collections.abc import Mapping
from typing import Any

from gymnasium import Space

from tfrl.algorithms import AGENTS
from tfrl.common.errors import UsageError
from tfrl.config.fields import AUTO
from tfrl.spaces.action_spaces import actions_for


def fitting_agents(space: Space, source: str = "env") -> list[str]:
    actions_for(space)  # Explains a space that no agent can act in.
    return [
        name
        for name, algorithm in AGENTS.items()
        if algorithm.actions.cover(space) and algorithm.sampler.sources[0] == source
    ]


def fitting_agent(agent: str, space: Space) -> str:
    fitting = fitting_agents(space, "env" if agent == AUTO else AGENTS[agent].sampler.sources[0])
    if agent == AUTO:
        return next(name for name in fitting if name == AGENTS[name].recommended)
    if agent not in fitting:
        raise UsageError(f"{agent} cannot act in {space}. These agents can: {', '.join(fitting)}.")
    return agent


def agent_for_the_sources(agent: str, given: Mapping[str, Any]) -> str:
    """Refuses an agent that lacks what it learns from. On a dataset alone, `auto` is settled."""
    offline = [name for name, algorithm in AGENTS.items() if "env" not in algorithm.sampler.sources]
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
