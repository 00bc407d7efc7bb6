"""Turns a time budget into numbers of steps, by timing the simulator and the agent.

The clock decides nothing else that reaches the policy, so the recorded steps repeat the run.
"""

import contextlib
import dataclasses
import math
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from tfrl.common import clock
from tfrl.common.errors import UsageError
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.validation import EnvFault
from tfrl.evaluation.environments import MOST_AT_ONCE, Stream
from tfrl.evaluation.episodes import EvaluationProtocol, Evaluator, Scorecard
from tfrl.evaluation.players import UniformPlayer, View
from tfrl.spaces.interface import STATE
from tfrl.spaces.leaves import zeros
from tfrl.training.callbacks import steering
from tfrl.training.callbacks.validation import FOR_STEERING
from tfrl.training.plan import Plan
from tfrl.training.trainer import Callback, Trainer

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent

_SECONDS_TO_MEASURE, _STEPS_TO_MEASURE, _A_PAUSE = 0.25, 5_000, 0.1
_USUAL_CALL, _LEAST_START, _USUAL_START = 4e-4, 3.0, 15.0  # Seconds, before they can be measured.
_TRACES_IN_AN_EXPORT = 8  # With the checkpoint, and the imports that only a verdict needs.
# Shares of the budget: for the choice and the test, and more where these need many episodes.
_FOR_THE_END, _FOR_CONSTRAINTS, _FOR_CALIBRATION, _FOR_AN_ESTIMATE = 0.06, 0.2, 0.12, 0.15
_FOR_A_TRIAL, _FOR_A_FIRST_EPISODE, _FOR_AN_ENDLESS_EPISODE = 0.012, 0.04, 0.02
_PLANNED_SHARE = 0.95  # Of the steps that are expected to fit, so that schedules seldom are cut.
_FEWEST_STEPS, _SHORTEST_CUT, _SHORTEST_ENDLESS_CUT = 256, 1_000, 100


@dataclasses.dataclass
class Budget:
    seconds: float
    end: float  # By the clock.
    kept: float = 0.0  # Seconds that a callback will take, after the last step.
    # A run that reaches its steps with this share of the budget to spare takes further ones.
    spare_share: float = 0.2
    most_steps: float = math.inf
    seconds_between_exports: float = 45.0

    @property
    def left(self) -> float:
        return self.end - clock.now()


@dataclasses.dataclass(frozen=True)
class Costs:
    """In seconds."""

    step: float = 0.0  # Of the simulator alone.
    episode_steps: float = 0.0
    at_once: int = MOST_AT_ONCE  # Episodes in an evaluation.
    call: float = _USUAL_CALL  # Of the policy.
    export: float = 0.0
    calibrates: bool = False

    def of_episodes(self, count: float) -> float:
        """Played by the policy, in rounds that grow fourfold."""
        rounds = count / self.at_once + math.log(max(1, min(count, self.at_once)), 4)
        return self.episode_steps * (count * self.step + max(rounds, min(count, 1)) * self.call)

    def of_an_evaluation(self, plan: Plan, steps: float) -> float:
        affordable = min(steps / 100 / max(1, self.episode_steps), MOST_AT_ONCE)
        return self.of_episodes(plan.config.eval_episodes or affordable)

    def of_steering(self, plan: Plan, steps: float) -> float:
        episodes = FOR_STEERING * steps / max(1, self.episode_steps) * bool(plan.constraints)
        looks = min(steering.LOOKS, max(1, episodes))
        return looks * self.of_episodes(min(episodes / looks, steering.MOST_EPISODES))

    def of_the_least_verdict(self, plan: Plan) -> float:
        episodes = plan.config.eval_episodes or 2
        baselines = len(plan.baselines) * episodes * self.episode_steps * self.step
        fitting = 3 * self.export * plan.config.monitor
        return self.export + fitting + self.of_episodes(episodes) + baselines

    def of_the_end(self, plan: Plan, steps: float, budget: Budget | None) -> float:
        """The last evaluation, the choice and the verdict. With no `budget`, the least of them."""
        last = max(self.of_an_evaluation(plan, steps), self.of_episodes(1))
        least = last + 2 * self.of_episodes(1) + self.of_the_least_verdict(plan)
        if budget is None:
            return least
        shares = _FOR_CONSTRAINTS * bool(plan.constraints) + _FOR_CALIBRATION * self.calibrates
        shares += _FOR_AN_ESTIMATE * (plan.factory is None)
        usual = min(_FOR_THE_END * budget.seconds, 30 + self.of_episodes(100))
        return least + usual + shares * budget.seconds + budget.kept

    def within(self, plan: Plan) -> "Costs":
        """With episodes that are no longer than the plan lets them be."""
        length = min(self.episode_steps, plan.config.eval_max_episode_steps or math.inf)
        return dataclasses.replace(
            self, episode_steps=_SHORTEST_CUT if length == math.inf else length
        )

    def with_policy(self, plan: Plan, agent: "LearningAgent") -> "Costs":
        """For an agent whose policy has not been traced yet."""
        began, policy = clock.now(), agent.policy
        agent.cycle.wait()
        state = {STATE: np.zeros((8, policy.interface.state_size))}
        inputs, times = policy.interface.as_inputs(zeros(policy.interface.leaves, 8) | state), []
        for _ in range(10):
            policy.predict(inputs)
            times.append(clock.now())
        return dataclasses.replace(
            self,
            call=1.5 * float(np.median(np.diff(times))),
            export=_TRACES_IN_AN_EXPORT * (times[0] - began),
            calibrates=policy.has_intervals or plan.config.monitor,
        )


def measured(plan: Plan, probed: ProbedEnv | None, budget: float) -> tuple[Plan, Costs]:
    """Plays at random for a moment. The plan counts those steps."""
    if probed is None:
        return plan, Costs()
    if probed.graph:
        return plan, Costs(_USUAL_CALL / MOST_AT_ONCE, probed.time_limit or _SHORTEST_CUT)
    plan, costs, has_paused = _look(plan, probed, budget)
    if has_paused and probed.lone is None:  # The simulator's own pause recurs. Python's does not.
        plan, again, _ = _look(plan, probed, budget)
        costs = min(costs, again, key=lambda one: one.step)
    return plan, costs


def _look(plan: Plan, probed: ProbedEnv, budget: float) -> tuple[Plan, Costs, bool]:
    """Also says whether one pause took most of the time."""
    end, is_lone = clock.now() + _SECONDS_TO_MEASURE, probed.lone is not None
    # Where steps are slow, the length of an episode decides what the verdict costs.
    first_end = end + _FOR_A_FIRST_EPISODE * budget * (not probed.time_limit)
    times: list[tuple[float, int]] = []

    class Hurried(UniformPlayer):
        def act(self, view: View) -> Any:
            is_over = (
                clock.now() > (end if card else first_end) or evaluator.steps > _STEPS_TO_MEASURE
            )
            if is_over and evaluator.steps > 2 and not is_lone:  # A rig plays to the end.
                card.deadline = -math.inf
            times.append((clock.now(), evaluator.steps))
            return super().act(view)

    with contextlib.closing(Evaluator(probed, EvaluationProtocol())) as evaluator:
        card = Scorecard(evaluator, Hurried(probed.interface.actions), Stream(0, False))
        step, has_paused = 0.0, False
        with contextlib.suppress(EnvFault):  # If it is the simulator's, training will meet it.
            while not card or (clock.now() < end and evaluator.steps < _STEPS_TO_MEASURE):
                times.clear()  # Making copies is no part of a step, and later rounds have more.
                card.play(len(card) + min(4 * len(card) or 1, MOST_AT_ONCE))
                seconds, steps = np.subtract((clock.now(), evaluator.steps), times[0])
                longest = np.diff([then for then, _ in times], append=clock.now()).max()
                step, has_paused = float(seconds / steps), longest > max(seconds / 2, _A_PAUSE)
    ended = np.compress(np.logical_not(card.columns["is_capped"]), card.columns["length"])
    length = probed.time_limit or (ended.mean() if len(ended) else math.inf)
    costs = Costs(step, length, evaluator.envs.most_at_once)
    return plan.having_played(evaluator.steps), costs, has_paused


def with_bounded_episodes(plan: Plan, costs: Costs, budget: Budget) -> Plan:
    """An episode that has no time limit could otherwise take the whole budget."""
    has_a_limit = plan.config.eval_max_episode_steps or plan.time_limit
    if has_a_limit or not plan.factory or plan.factory.is_atari:
        return plan
    affordable = _FOR_AN_ENDLESS_EPISODE * budget.seconds / (costs.step + costs.call)
    has_ended = costs.episode_steps < math.inf
    least = max(4 * costs.episode_steps, _SHORTEST_CUT) if has_ended else _SHORTEST_ENDLESS_CUT
    cap = max(float(f"{affordable:.1g}"), least)
    return plan.with_settings(eval_max_episode_steps=int(cap))


def refuse_if_too_short(plan: Plan, costs: Costs, budget: Budget) -> None:
    """From the simulator's cost alone, so that it need not wait for TensorFlow."""
    seconds = _fewest_steps(plan, costs) * costs.step / _workers(plan)
    seconds += costs.of_the_end(plan, 0, None)
    if seconds + _LEAST_START * ("tensorflow" not in sys.modules) > budget.left:
        raise _too_short(plan, costs, budget, seconds + _USUAL_START)


class Trial(NamedTuple):
    """What a short run with a throwaway agent has shown."""

    step: float  # Seconds, with its share of acting and learning.
    start: float  # Of another such agent, which finds the compiled code.
    costs: Costs


def trial_plan(plan: Plan, costs: Costs, budget: Budget) -> Plan:
    """It learns from its first steps on, and its generations are short."""
    guess = budget.left / (costs.step / _workers(plan) + 1e-5)
    trial = plan.with_steps(int(max(guess, _FEWEST_STEPS)))
    config, changes = trial.config, {"warmup_steps": min(trial.config.warmup_steps, 1)}
    changes |= {"imitation_steps": 1} if config.imitate else {}
    if config.search_episode_steps and not plan.traits.is_graph:
        fitting = _seconds_of_a_trial(budget) / 2 / (config.num_envs * costs.step + costs.call)
        changes["search_episode_steps"] = int(np.clip(fitting, 2, config.search_episode_steps))
        changes["search_steps"] = config.num_envs**2 * changes["search_episode_steps"]
    return trial.with_settings(**changes)


class Stopwatch(Callback):
    """Ends a trial once it has seen what a step costs."""

    def __init__(self, budget: Budget) -> None:
        self._enough = _seconds_of_a_trial(budget)
        # Seconds and steps, without and with an update.
        self._laps: tuple[list[tuple[float, int]], ...] = ([], [])

    def on_start(self, trainer: Trainer) -> None:
        pace, self._updates = trainer.plan.agent.sampler.pace, trainer.agent.updates
        self._cycle = pace.cycle_steps(trainer.plan.config.num_envs)
        # Besides the first of its kind, so many laps may wait for a program to be compiled.
        self._slow = 2, 2 * pace.overlap
        self.began = self._last = self._next_look = clock.now()

    def on_step(self, trainer: Trainer) -> None:
        now, has_learnt = clock.now(), trainer.agent.updates > self._updates
        if trainer.step == trainer.previous_step and not has_learnt:  # Actors are starting.
            return
        self._laps[has_learnt].append((now - self._last, trainer.step - trainer.previous_step))
        if now >= self._next_look:
            plain, learning = self._steady()
            if plain[:, 0].sum() + learning[:, 0].sum() >= self._enough * (3 - 2 * learning.any()):
                trainer.stop("trial")
            self._next_look = now + self._enough / 10
        self._last, self._updates = clock.now(), trainer.agent.updates

    @property
    def compiling(self) -> float:
        whole = sum(seconds for laps in self._laps for seconds, _ in laps)
        return whole - float(np.concatenate(self._steady())[:, 0].sum())

    @property
    def step(self) -> float:
        plain, learning = self._steady()
        if len(plain) and len(learning):
            each, (seconds, steps) = np.divide(*plain.sum(axis=0)), learning.mean(axis=0)
            return float(each + (seconds - each * steps) / max(self._cycle, steps))
        return float(np.divide(*(plain if len(plain) else learning).sum(axis=0)))

    def _steady(self) -> list[np.ndarray]:
        pairs = zip(self._laps, self._slow, strict=True)
        return [np.reshape(sorted(laps[1:], reverse=True)[slow:], (-1, 2)) for laps, slow in pairs]


def fitted(plan: Plan, costs: Costs, budget: Budget, run_a_trial: Callable[[Plan], Trial]) -> Plan:
    """With the steps that the rest of the budget is expected to hold, and their schedules."""
    trial = run_a_trial(trial_plan(plan, costs, budget))
    costs, fewest = trial.costs, _fewest_steps(plan, trial.costs)

    def seconds_for(steps: float, full: Budget | None) -> float:
        evaluations = steps / (plan.config.eval_every_steps or max(5_000, steps / 10))
        curve = evaluations * costs.of_an_evaluation(plan, steps) + costs.of_steering(plan, steps)
        if plan.config.imitate:  # Its fits are taken to cost what its episodes do.
            lesson = plan.with_steps(int(steps)).config.imitation_steps
            curve += 8 * costs.of_episodes(lesson / 4 / costs.episode_steps) - lesson * costs.step
        return trial.start + steps * trial.step + curve + costs.of_the_end(plan, steps, full)

    if seconds_for(fewest, None) > budget.left + 0.08 * budget.seconds:
        spent = budget.seconds - budget.left
        raise _too_short(plan, costs, budget, spent + seconds_for(fewest, None))
    steps = max(budget.left, 0) / trial.step
    while steps > fewest and seconds_for(steps / _PLANNED_SHARE, budget) > budget.left:
        steps *= 0.98
    plan = plan.with_steps(int(float(f"{max(steps, fewest):.3g}")))
    return plan.with_settings(budget_steps={"planned": plan.config.steps})


def _seconds_of_a_trial(budget: Budget) -> float:
    return float(np.clip(_FOR_A_TRIAL * budget.seconds, 0.4, 10))


def _workers(plan: Plan) -> int:
    return int(plan.config.env_workers or plan.config.num_actors or 1)


def _fewest_steps(plan: Plan, costs: Costs) -> float:
    """With which a run can learn anything."""
    assert plan.timing
    least = plan.with_steps(_FEWEST_STEPS)
    config, pace = least.config, least.agent.sampler.pace
    steps: float = pace.warmup_steps + 2 * pace.cycle_steps(config.num_envs)
    if pace.plays_whole_episodes:
        steps = 3 * config.population * costs.episode_steps
    return min(max(steps, _FEWEST_STEPS), plan.timing.most_steps)


def _too_short(plan: Plan, costs: Costs, budget: Budget, seconds: float) -> UsageError:
    steps, pace = _fewest_steps(plan, costs), f"{1e3 * costs.step:.3g} ms"
    task = f", and play a verdict, on a simulator that takes {pace} a step" * bool(costs.step)
    enough = clock.as_duration(10 * math.ceil(1.5 * max(seconds, budget.seconds) / 10))
    return UsageError(
        f"time_budget={clock.as_duration(budget.seconds)} is too short. {plan.config.agent} must "
        f"start TensorFlow, take at least {steps:,.0f} steps{task}. time_budget={enough} would do, "
        "and more would learn more."
    )
