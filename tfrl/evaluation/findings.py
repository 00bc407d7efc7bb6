"""Signs that a run has not learnt, each with what to try next."""

import dataclasses
import math
import statistics
from collections.abc import Iterator, Sequence

import numpy as np

from tfrl.envs.probe import Traits
from tfrl.evaluation.comparison import USE_POLICY, Comparison, Experience
from tfrl.evaluation.compliance import are_met
from tfrl.evaluation.episodes import Scorecard
from tfrl.experience.rewards import Rewards
from tfrl.experience.sampler import Pace
from tfrl.spaces.interface import Interface
from tfrl.storage.csv_logs import Row

_RUNAWAY_FACTOR = 5  # Values this many times the largest return seen cannot be right.
_UPDATES_TO_SETTLE = 1_000  # Until then, values may still be those of the initial weights.
_CLEAR_GAP = 3  # In standard errors.
# An input is far outside if it is beyond its range by half that range, in a tenth of the steps.
_FAR_OUTSIDE, _OFTEN = 0.5, 0.1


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


def stopped_early(step: int, steps: int) -> Finding:
    return Finding(
        "stopped_early",
        f"max_seconds ended the run at step {step:,} of {steps:,}, before its schedules for "
        "exploration and the learning rate had run out. Resume it, or start a run whose steps fit "
        "the time.",
    )


def slowed_down(step: int, planned: int) -> Finding:
    return Finding(
        "stopped_early",
        f"Steps took longer than at first, so time_budget ended the run at step {step:,} of the "
        f"{planned:,} that its schedules were made for. Resume it with --steps={planned}.",
    )


def about_the_comparison(compared: Comparison, is_the_training_env: bool) -> Iterator[Finding]:
    returns, lead = compared.policy.returns, compared.leads.get(compared.strongest or "")
    if compared.is_one_episode:
        advice = (
            "It is the episode that the policy trained on, and may just have learnt by heart. "
            "Unless that episode is the whole task, give other data as eval_env."
            if is_the_training_env
            else "It also chose among the snapshots. Let each reset's seed choose where to start."
        )
        yield Finding(
            "one_episode", f"Every test episode was the same, so it counts once. {advice}"
        )
    if lead and compared.decision != USE_POLICY and not (compared.is_one_episode and lead.mean > 0):
        is_worse = lead.interval[1] < 0 if lead.interval else lead.mean < 0
        relation = "is worse than" if is_worse else "cannot be told apart from"
        more = "more eval_episodes to be sure, " * (lead.mean > 0)
        if are_met(lead.standings) and (not lead.interval or lead.interval[0] <= 0):
            yield Finding(
                "no_better_than_baseline",
                f"The policy {relation} the baseline ({compared.strongest}). Try {more}more steps, "
                "and check that the observation holds all that a good decision needs.",
            )
    usual, typical = np.subtract(*np.percentile(returns, [75, 25])), abs(np.median(returns))
    at_stake = max(abs(lead.mean), 0.01 * typical) if lead else typical
    if compared.rare_loss > 10 * max(usual, at_stake):
        yield Finding(
            "rare_losses",
            f"In training, single steps lost up to {compared.rare_loss:.4g}, too rarely for "
            f"{len(returns):,} test episodes to show how often. The intervals allow for that. "
            "More eval_episodes narrow them.",
        )


def about_the_constraints(compared: Comparison) -> Iterator[Finding]:
    misses = [
        f"no test episode had a value for {constraint.expression}"
        if math.isnan(value)
        else f"{constraint.expression} came to {value:.4g}, which misses its limit of "
        f"{constraint.limit:.4g} by {constraint.excess(value):.3g}"
        for constraint, value, _ in (one for one in compared.standings if not one.is_met)
    ]
    if misses:
        is_possible = any(are_met(lead.standings) for lead in compared.leads.values())
        advice = "" if is_possible else " No baseline meets them all: check that any policy can."
        yield Finding(
            "constraint_not_met", f"At best, {'; '.join(misses)}. Try more steps.{advice}"
        )


def about_the_inputs(card: Scorecard, experience: Experience) -> Iterator[Finding]:
    columns, found = card.evaluator.probed.interface.columns, []
    for name, (low, high) in experience.ranges.items():
        seen = np.concatenate([observations[name] for observations, _ in card.samples])
        margin = _FAR_OUTSIDE * (high - low) + 1e-5 * np.abs(high)
        shares = ((seen < low - margin) | (seen > high + margin)).mean(axis=0)
        for place in map(tuple, np.argwhere(shares >= _OFTEN).tolist()):
            label = f"{name}{list(place) or ''}"
            if columns and len(columns.observation) == shares.size and len(place) == 1:
                label = columns.observation[place[0]]
            values = np.moveaxis(seen, 0, -1)[place]
            found.append(
                f"{label} ran from {values.min():.4g} to {values.max():.4g}, and in training from "
                f"{low[place]:.4g} to {high[place]:.4g}"
            )
    if found:
        more = f"; and {len(found) - 3} more" * (len(found) > 3)
        yield Finding(
            "outside_training_range",
            f"In the test, {'; '.join(found[:3])}{more}. The policy has learnt nothing about such "
            "values. Leave the input out, give its change in place of its level, or train on a "
            "wider range.",
        )


def about_the_endings(compared: Comparison) -> Iterator[Finding]:
    """Reaching a goal ends an episode early too, but pays, and beats the baselines."""
    card = compared.policy
    lengths, last = (np.array(card.columns[name]) for name in ("length", "last_reward"))
    others = [statistics.fmean(lead.card.columns["length"]) for lead in compared.leads.values()]
    usual = max([card.evaluator.probed.time_limit or 0, *others])
    early = np.array(card.columns["terminated"]) & (lengths <= usual / 10)
    if early.mean() < 0.5:
        return
    returns = np.array(card.returns)[early]
    before = (returns - last[early]).sum() / max(1, (lengths[early] - 1).sum())
    ends_badly = last[early].mean() < min(before, 0) - 0.1 * abs(before)
    is_beaten = compared.leads and compared.decision != USE_POLICY and not compared.is_one_episode
    if ends_badly or is_beaten:
        yield Finding(
            "ends_episodes_early",
            f"The policy ended {early.sum()} of {len(early)} episodes within "
            f"{lengths[early].max():,} steps, where one can last {usual:,.0f}. If every step "
            "costs, ending at once can pay best: charge more for that than for a whole episode.",
        )


def about_the_curve(
    evaluations: Sequence[Row], episodes: int, noise: float = 0
) -> Iterator[Finding]:
    """`episodes` is the number behind each evaluation, and `noise` the least spread of returns."""
    if len(evaluations) < 2:
        return
    scores = [row["mean_return"] for row in evaluations]
    span, last = max(scores) - min(scores), evaluations[-1]

    def clearly_beats(better: Row, worse: Row, share_of_span: float) -> bool:
        spread = math.hypot(*(max(noise, row.get("std_return", 0)) for row in (better, worse)))
        gap = better["mean_return"] - worse["mean_return"]
        return gap > max(share_of_span * span, _CLEAR_GAP * spread / math.sqrt(episodes))

    best = max(evaluations, key=lambda row: row["mean_return"])
    # Scores that all lie within a tenth of each other show no collapse.
    if clearly_beats(best, last, 0.5) and span > 0.1 * max(map(abs, scores)):
        yield Finding(
            "collapsed",
            f"The score fell from {best['mean_return']:.4g} at step {best['step']:,} to "
            f"{last['mean_return']:.4g}. Try a lower learning_rate, or a larger replay_capacity.",
        )
    elif len(scores) >= 4 and scores[-1] > max(scores[:-1]):
        earlier = max(evaluations[:-2], key=lambda row: row["mean_return"])
        if clearly_beats(last, earlier, 0.1):
            yield Finding(
                "still_improving",
                f"The score was still rising at the end, from {earlier['mean_return']:.4g} at step "
                f"{earlier['step']:,} to {last['mean_return']:.4g}. Start a run with more steps.",
            )
