"""Moves the constraints' multipliers until the policy keeps just within its limits."""

import math
from typing import Any

import numpy as np

from tfrl.common.seeding import derive_seed
from tfrl.envs.constraints import Constraint
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Scorecard
from tfrl.evaluation.players import PolicyPlayer
from tfrl.experience.penalties import Penalties
from tfrl.training.callbacks.validation import FOR_STEERING, RIVALS_FROM, Validation
from tfrl.training.plan import Plan
from tfrl.training.trainer import Callback, Trainer

LOOKS, MOST_EPISODES = 100, 100
_RIVALS = 16  # Snapshots for the final choice.
_FIRST_GAIN, _LAST_GAIN, _LARGEST_GAIN, _PROPORTIONAL = 0.4, 0.05, 0.8, 2.0
_MEMORY, _LARGEST_ERROR = 0.75, 3.0
_RANGE = math.log(1e4)  # Of a multiplier, on each side of its first guess.
# Too large a multiplier does lasting harm, and an untrained policy's returns would suggest one. So
# the first guess waits, is low, and early on falls to at most so many times a newer one.
_FIRST_LOOK, _CAUTION, _EARLY, _DOUBT = 0.06, 0.25, 0.3, 3.0
_ERRORS_INSIDE = 2.5  # Of the mean of the episodes that the final choice can give one snapshot.


class Multiplier:
    """Under PI control (Stooke et al. 2020), here of its logarithm.

    An error counts by its size beside the recent ones, so no constant has a unit.
    """

    def __init__(self, constraint: Constraint, state: dict[str, float]) -> None:
        self._constraint = constraint
        self.state = state or dict.fromkeys(("guess", "level", "trend", "square", "variance"), 0.0)

    @property
    def value(self) -> float:
        return self.state["guess"] * math.exp(self.state["level"] + self.state["trend"])

    def update(
        self, values: np.ndarray, stake: float, episodes: float, gain: float, is_early: bool = False
    ) -> None:
        """`stake` is a size of returns. It aims so far inside that `episodes` would show it."""
        constraint, state, least = self._constraint, self.state, 0.0
        if not len(values := values[np.isfinite(values)]):
            return
        state["variance"] += (1 - _MEMORY) * (values.var() - state["variance"])
        if constraint.fold == "any":  # A few episodes show a rare event in leaps, or not at all.
            state["variance"] = constraint.limit * (1 - constraint.limit)
            least = state["variance"] / len(values)
        margin = _ERRORS_INSIDE * math.sqrt(state["variance"] / episodes)
        error = float(constraint.excess(values.mean()) + min(margin, abs(constraint.limit) / 2))
        guess = _CAUTION * stake / (max(abs(error), float(values.std())) or 1)
        if not state["guess"]:
            if error <= 0:
                return
            state |= {"guess": guess, "square": error**2}
        elif is_early:
            state["guess"] = min(state["guess"], _DOUBT * guess)
        size = math.sqrt(max(state["square"], least, (error / _LARGEST_ERROR) ** 2))
        move = gain * error / size if size else 0.0
        state["square"] += (1 - _MEMORY) * (error**2 - state["square"])
        state["level"] = min(max(state["level"] + move, -_RANGE), _RANGE)
        state["trend"] += (1 - _MEMORY) * (_PROPORTIONAL * move - state["trend"])


class Steering(Callback):
    """It looks at the frozen policy in new episodes, since exploration has other costs."""

    def __init__(self, plan: Plan, validation: Validation, saved: dict[str, Any]) -> None:
        spec, self._validation, self._config = plan.agent, validation, plan.config
        self._warmup = spec.sampler.pace.warmup_steps
        streams = spec.sources * spec.num_envs
        self._penalties = Penalties(
            plan.constraints,
            plan.interface,
            streams,
            spec.sampler.storage.capacity,
            plan.expected_steps(),
        )
        states = saved.get("multipliers", [{}] * len(plan.constraints))
        self._multipliers = list(map(Multiplier, plan.constraints, states))
        self._spent, self._last_look, self._last_rival = saved.get("steps", (0, 0, 0))
        if saved:
            self._penalties.restore(saved["penalties"])

    def on_start(self, trainer: Trainer) -> None:
        self._buffer = trainer.agent.buffer
        self._buffer.penalties = self._penalties

    def on_step(self, trainer: Trainer) -> None:
        step, steps = trainer.step, trainer.plan.expected_steps(trainer.step)
        looks_due = (step - self._last_look) * LOOKS / steps
        can_afford = self._spent < FOR_STEERING * step and not trainer.collector.steps_into_episode
        has_learnt = trainer.agent.updates and step >= self._warmup + _FIRST_LOOK * steps
        if looks_due < 1 or not can_afford or not has_learnt:
            return
        is_rival_due = (step - self._last_rival) * _RIVALS >= (1 - RIVALS_FROM) * steps
        if is_rival_due and step >= RIVALS_FROM * steps:
            self._spent += self._validation.add_rival(trainer, FOR_STEERING * steps / LOOKS / 2)
            self._last_rival = step
        card, self._last_look = self._look(trainer, step - self._last_look), step
        length, returns = card.steps / len(card), np.array(card.returns)
        stake = max(returns.std(), abs(returns.mean()) / 10) or self._buffer.rewards.largest_return
        gain = _FIRST_GAIN * (_LAST_GAIN / _FIRST_GAIN) ** min(step / steps, 1)
        gain = min(gain * math.sqrt(looks_due), _LARGEST_GAIN)
        for constraint, multiplier in zip(trainer.plan.constraints, self._multipliers, strict=True):
            values = np.array(card.channel(constraint.expression))
            multiplier.update(values, stake or 1, steps / 2 / length, gain, step < _EARLY * steps)
            trainer.logs.scalars(step, {f"multiplier/{constraint}": multiplier.value})
        multipliers = np.array([one.value for one in self._multipliers])
        self._penalties.set(multipliers, np.mean(card.columns["length"]), self._buffer.store)

    def state(self) -> dict[str, Any]:
        own = {
            "multipliers": [one.state for one in self._multipliers],
            "steps": [self._spent, self._last_look, self._last_rival],
            "penalties": self._penalties.state(len(self._buffer.store)),
        }
        return {"steering": own}

    def _look(self, trainer: Trainer, since: int) -> Scorecard:
        evaluator, config = self._validation.evaluator, self._config
        player = PolicyPlayer(trainer.frozen_policy(), config.eval_epsilon)
        self._validation.settle_the_cap(trainer)
        stream = Stream(derive_seed(config.seed, "steering", trainer.step), False)
        earned = min(FOR_STEERING * trainer.step - self._spent, FOR_STEERING * since)
        card = Scorecard(evaluator, player, stream)
        Allowance(evaluator, earned).play([card], MOST_EPISODES)
        self._spent += card.steps
        return card
