"""Starts an agent from another's weights, with the normaliser that they were trained behind."""

import warnings
from typing import Any

from tfrl.agents.agent import LearningAgent
from tfrl.agents.model import RETURN_UNITS
from tfrl.algorithms.declaration import REACH
from tfrl.common.arrays import Arrays
from tfrl.common.errors import WeightsDoNotFit

_ENCODER, _MOMENTS = "encoder/", "/moments"
_ASSUMED_OBSERVATIONS = 100_000  # Behind the source's units, so that they move only slowly.


def from_checkpoint(agent: LearningAgent, state: dict[str, Any]) -> None:
    agent.model.restore(state["variables"], agent.model.weights)
    agent.moments.restore(state["moments"])
    _take_units(agent, state["variables"])


def exported_names(agent: LearningAgent) -> list[str]:
    """An export holds only the variables that acting needs."""
    return [name for name in agent.policy.variable_names if name not in ("", *agent.model.units)]


def from_export(agent: LearningAgent, named: Arrays) -> None:
    model, names = agent.model, exported_names(agent)
    if missing := [name for name in names if name not in named]:
        raise WeightsDoNotFit(
            f"The stored weights do not fit this agent: the export has no {missing[0]}. Use the "
            "same agent, spaces and network settings."
        )
    model.restore(named, names)
    _take_units(agent, named)
    model.assign({f"target_{n}": x for n, x in named.items() if f"target_{n}" in model.weights})
    moments = {
        n[len(_ENCODER) : -len(_MOMENTS)]: x for n, x in named.items() if n.startswith(_ENCODER)
    }
    agent.moments.assume(moments, _ASSUMED_OBSERVATIONS)
    taken = {name.partition("/")[0] for name in names}
    if fresh := [n for n in model.learner.weights if n.removeprefix("target_") not in taken]:
        warnings.warn(
            f"An export holds only the policy, so these start untrained: {', '.join(fresh)}. The "
            "policy may get worse until they catch up.",
            stacklevel=1,
        )


def _take_units(agent: LearningAgent, variables: Arrays) -> None:
    taken = {name: variables[name] for name in agent.model.units if name in variables}
    agent.model.assign(taken)
    agent.units.start_from(_ASSUMED_OBSERVATIONS, taken.get(REACH))
    if RETURN_UNITS[0] in taken:
        returns = (float(agent.model.units[name].numpy()) for name in RETURN_UNITS)
        agent.buffer.rewards.start_from(*returns)
