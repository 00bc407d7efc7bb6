"""The settings of a run as a whole."""

import functools
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms import AGENTS
from tfrl.config.fields import AUTO, FRACTION, NOT_NEGATIVE, POSITIVE, Condition, derived, setting
from tfrl.config.values import parse_count, parse_duration, parse_mapping
from tfrl.evaluation.baselines import baseline_names

_DISCRETE = Condition("agents with discrete actions", lambda c: AGENTS[c.agent].actions.choices)
_STARTED = Condition("runs with init_from", lambda c: bool(c.init_from))
_IMITATES = Condition("runs that imitate init_from", lambda c: bool(c.imitate))
_GUIDED = ("ddpg", "sac", "ppo")  # A Q-network takes long to unlearn the gaps that a pull opens.
# The only default that goes by a task's name. It is for the agents that learn from replay.
USUAL_STEPS = {
    "CartPole": 60_000,
    "LunarLander": 200_000,
    "LunarLanderContinuous": 150_000,
    "MountainCar": 120_000,
    "Pendulum": 20_000,
}


def _budget_steps(given: Any) -> dict[str, int]:
    counts = parse_mapping("budget_steps", given)
    return {name: parse_count("budget_steps", count) for name, count in counts.items()}


# fmt: off
@dataclass(frozen=True)
class RunSettings:
    """Run"""

    agent: str = setting("", "The agent's preset. auto takes the recommended one for the actions.", choices=(AUTO, *AGENTS))
    seed: int = setting(0, "Fixes a CPU run bit for bit.", NOT_NEGATIVE)
    actions: tuple[str, ...] = setting((), "Use only these discrete actions, by number or Atari name.", only=_DISCRETE)
    init_from: str | None = setting(None, "Start from a rule, as module:name, or from a run, a saved agent or an export. A rule becomes a baseline too.")
    imitate: bool | None = setting(None, "Imitate init_from, and do not take its weights. Default: if it has none that fit.", only=_STARTED)
    imitation_steps: int = derived(lambda c: min(max(c.steps // 5, 1_000), 32_000), "Steps for that, before the run's own. Default: a fifth of steps, from 1,000 to 32,000.", POSITIVE, only=_IMITATES)
    guided_steps: int = derived(lambda c: c.steps // 10 * (AGENTS[c.agent].name in _GUIDED), "Until this step, updates are pulled towards what was imitated, less and less. Default: a tenth of steps for an actor, and else 0.", NOT_NEGATIVE, only=_IMITATES)


@dataclass(frozen=True)
class LoopSettings:
    """How long a run lasts, and what it keeps"""

    steps: int = setting(100_000, "Environment steps in all, rounded up to a whole cycle.", POSITIVE, resumable=True)
    time_budget: float | None = setting(None, "The whole call ends within this time, such as 90s, 5m or 2h, and steps follow from it. With steps too, whichever ends first. With agent=auto, several agents race.", parser=functools.partial(parse_duration, "time_budget"), resumable=True)
    budget_steps: dict[str, Any] = setting({}, "What time_budget chose: the steps that were planned, and those for the choice among snapshots. A file that has them repeats its run, whatever time that takes.", parser=_budget_steps, resumable=True)
    stop_at_return: float | None = setting(None, "Stop once an evaluation's mean return reaches this.", resumable=True)
    max_seconds: float | None = setting(None, "Stop after training for so long; a resume gets as long again.", POSITIVE, resumable=True)
    eval_every_steps: int | None = setting(None, "Steps between evaluations and exports; 0: only at the end. Default: a tenth of steps, at least 5,000, and more if episodes are long.", NOT_NEGATIVE, resumable=True)
    log_every_steps: int = derived(lambda c: min(max(5_000, 50 * c.num_envs), max(100, c.steps // 200)), "Steps between TensorBoard points. Default: steps / 200, from 100 to 5,000, or to 50 of each copy.", POSITIVE, resumable=True)
    checkpoint_every_steps: int = derived(lambda c: min(max(100_000, 1_000 * c.num_envs), max(10_000, c.steps // 5)), "Steps between checkpoints; 0: only at the end. Default: a fifth of steps, from 10,000 to 100,000, or to 1,000 of each copy.", NOT_NEGATIVE, resumable=True)
    keep_checkpoints: int = setting(2, "Checkpoints kept.", POSITIVE, resumable=True)
    keep_exports: int = setting(3, "Versions kept in export/.", POSITIVE, resumable=True)
    profile: bool = setting(False, "Write a TensorBoard profile of the first cycles after warm-up.", resumable=True)


@dataclass(frozen=True)
class EvaluationSettings:
    """Evaluation"""

    eval_episodes: int | None = setting(None, "Episodes per evaluation, and the fewest for the verdict. Default: as many as keep all evaluation within a quarter of steps.", POSITIVE, resumable=True)
    baseline: tuple[str, ...] = setting(("random", "constant"), "What the policy is compared with: random, constant (the best fixed action), none, a rule as module:name, or the path of a policy.", parser=baseline_names, resumable=True)
    monitor: bool = setting(False, "At the end, give the export a monitor, which notices that the environment has changed.")
    calibration_episodes: int | None = setting(None, "Episodes that the delivered policy plays for its monitor and its intervals. Default: 200, or for intervals up to 1,000 short ones, within half as many steps as the run had.", NOT_NEGATIVE, resumable=True)
    eval_env: str | None = setting(None, "Evaluate on this environment. Default: env.")
    eval_env_kwargs: dict[str, Any] | None = setting(None, "Its arguments. Default: env_kwargs, unless eval_env is set.")
    eval_epsilon: float = setting(0.0, "Chance of a random action in evaluation.", FRACTION, only=_DISCRETE, resumable=True)
    eval_max_episode_steps: int | None = setting(None, "Cuts an evaluation episode short. Default: the environment's time limit, else its own end.", POSITIVE, resumable=True)
# fmt: on
