"""Signs that a run has not learnt, each with what to try next."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

from tfrl.envs.probe import Traits
from tfrl.evaluation.scores import Evaluation
from tfrl.experience.rewards import Rewards
from tfrl.experience.sampler import Pace
from tfrl.spaces.interface import Interface
from tfrl.storage.csv_logs import Row

_RUNAWAY_FACTOR = 5  # Values this many times the largest return seen cannot be right.
_UPDATES_TO_SETTLE = 1_000  # Until then, values may still be those of the initial weights.
_CLEAR_GAP = 3  # In standard errors.


@dataclasses.dataclass(frozen=True)
class Finding:
    code: str
    message: str


def no_updates(steps: int, pace: Pace) -> Finding:
    return Finding(
        "no_updates",
        f"{steps:,} steps leave no room for an update after {pace.waits_for}, so the policy is "
        f"untrained. Raise steps, or lower {pace.set_by}.",
    )


def diverged(symptom: str) -> Finding:
    return Finding(
        "values_diverged",
        f"The values ran away: {symptom}. Try a lower learning_rate or gamma, layer_norm=true, or "
        "reward_scale=auto.",
    )


def about_the_simulator(traits: Traits, interface: Interface) -> Iterator[Finding]:
    if traits.shares_state:
        yield Finding(
            "shared_state",
            "Stepping one copy of the environment changes another, so only one is used in each "
            "process. For more speed, keep all state on self, or set env_workers.",
        )
    if not traits.is_repeatable:
        cause = (
            "It draws from the global np.random or random."
            if traits.uses_global_generators
            else "If its copies also share a simulator, which cannot be told, set num_envs=1."
        )
        yield Finding(
            "unrepeatable",
            "The same seed and actions gave another episode, so this run cannot be repeated or "
            f"resumed exactly. {cause} Call super().reset(seed=seed), and use self.np_random.",
        )
    if traits.offers_mask and not interface.is_masked:
        yield Finding(
            "unused_mask",
            "The environment offers an action mask, but the agent ignores it and will try illegal "
            "actions. Set action_mask=true.",
        )


def about_rewards(rewards: Rewards, step: int) -> Iterator[Finding]:
    """With one constant reward, only the moment of termination can tell actions apart."""
    if rewards.lowest == rewards.highest and not (rewards.lowest and rewards.has_terminated):
        ending = " and no episode has terminated" if rewards.lowest else ""
        yield Finding(
            "no_reward",
            f"Every reward in {step:,} steps was {rewards.lowest:g}{ending}, so there is nothing "
            "to learn from. Check the environment's reward, add rewards on the way to the goal, or "
            "explore for longer with warmup_steps and longest_hold_steps.",
        )


def about_values(mean_value: float, rewards: Rewards, updates: int) -> Iterator[Finding]:
    largest = rewards.largest_return
    if updates >= _UPDATES_TO_SETTLE and abs(mean_value) > _RUNAWAY_FACTOR * largest > 0:
        yield diverged(
            f"their mean is {mean_value:.3g}, but no discounted return so far was larger than "
            f"{largest:.3g} in size"
        )


def about_the_baseline(last: Evaluation, baseline: str) -> Iterator[Finding]:
    if last.mean_advantage is None:
        return
    low, high = last.advantage_interval or (last.mean_advantage, last.mean_advantage)
    if low <= 0:
        relation = "is worse than" if high < 0 else "cannot be told apart from"
        more = "more eval_episodes to be sure, " if low < last.mean_advantage > 0 else ""
        yield Finding(
            "no_better_than_baseline",
            f"The last policy {relation} the baseline ({baseline}). Try {more}more steps, and "
            "check that the observation holds all that a good decision needs.",
        )


def about_the_curve(evaluations: Sequence[Row], episodes: int) -> Iterator[Finding]:
    """`episodes` is the number behind each evaluation."""
    if len(evaluations) < 2:
        return
    scores = [row["mean_return"] for row in evaluations]
    span, last = max(scores) - min(scores), evaluations[-1]

    def clearly_beats(better: Row, worse: Row, share_of_span: float) -> bool:
        spread = math.hypot(better.get("std_return", 0), worse.get("std_return", 0))
        gap = better["mean_return"] - worse["mean_return"]
        return gap > max(share_of_span * span, _CLEAR_GAP * spread / math.sqrt(episodes))

    best = max(evaluations, key=lambda row: row["mean_return"])
    # Scores that all lie within a tenth of each other show no collapse.
    if clearly_beats(best, last, 0.5) and span > 0.1 * max(map(abs, scores)):
        yield Finding(
            "collapsed",
            f"The score fell from {best['mean_return']:.4g} at step {best['step']:,} to "
            f"{last['mean_return']:.4g}. The best policy is in the run's best/ folder. Try a lower "
            "learning_rate, or a larger replay_capacity.",
        )
    elif len(scores) >= 4 and scores[-1] > max(scores[:-1]):
        earlier = max(evaluations[:-2], key=lambda row: row["mean_return"])
        if clearly_beats(last, earlier, 0.1):
            yield Finding(
                "still_improving",
                f"The score was still rising at the end, from {earlier['mean_return']:.4g} at step "
                f"{earlier['step']:,} to {last['mean_return']:.4g}. Start a run with more steps.",
            )
