"""Scores the policy on the validation episodes, and keeps the snapshots that did best."""

import contextlib
import functools
import math
import warnings
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import suggestion
from tfrl.common.schedules import is_due
from tfrl.common.seeding import derive_seed
from tfrl.envs.probe import LONGEST_EPISODE
from tfrl.envs.steps import InfoKey
from tfrl.envs.validation import EnvFault
from tfrl.evaluation import selection
from tfrl.evaluation.comparison import FEWEST_EPISODES
from tfrl.evaluation.constants import typical_action
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Evaluator, Scorecard
from tfrl.evaluation.players import PolicyPlayer
from tfrl.training.callbacks.extremes import Extremes
from tfrl.training.plan import Plan
from tfrl.training.trainer import Callback, Trainer

# Shares of the run's steps. Each includes those before it, and what they leave goes to the next.
_FOR_THE_CURVE, _WITH_THE_CHOICE, _WITH_THE_TEST = 0.1, 0.175, 0.25
# Constraints add these, since it takes many episodes to show that a limit holds.
FOR_STEERING, _TO_CHOOSE_WITHIN_LIMITS, _TO_TEST_LIMITS = 0.5, 1.0, 0.5
# Under constraints, the snapshots from this share of the run on lie on both sides of a limit.
RIVALS_FROM, _RECENT_RIVALS = 0.5, 20
_MOST_EPISODES, _EPISODES_TO_CONFIRM_A_GOAL, _RIVALS = 25, 10, 3
# An episode that never ends is cut so that the verdict's few fit their share.
_CUTS_PER_RUN, _SHORTEST_CUT = 32, 1_000

# A `snapshot`, its `returns` and `channels`, the `steps` that they took, its `shortfall` under the
# constraints, and its `typical_action`.
Scored = dict[str, Any]


class Validation(Callback):
    """No clock is asked here, so a seed fixes which policy is delivered."""

    def __init__(
        self, plan: Plan, evaluator: Evaluator, extremes: Extremes, saved: dict[str, Any]
    ) -> None:
        self.evaluator, self._extremes, self._config = evaluator, extremes, plan.config
        self.stream = Stream(derive_seed(plan.config.seed, "periodic evaluation"), False)
        evaluator.failed += saved.get("failed", [])
        evaluator.steps = saved.get("simulator_steps", 0)
        self._scored: list[Scored] = saved.get("scored", [])  # By step: the best, and the latest.
        self._spent, self._spent_at_the_end = saved.get("spent", 0), 0
        # 0 if a search found none.
        self._found_end: int | None = saved.get("found_end", evaluator.probed.traits.random_episode)
        self._last: tuple[int, Scorecard] | None = None
        self._unseen_info_keys = set(evaluator.protocol.info_keys)
        self.has_chosen_a_safe_one = False  # Its intervals lie within the constraints.
        self._last_chance = 0  # The latest step at which the environment was free.

    @property
    def steps(self) -> int:
        return self.evaluator.steps

    def on_start(self, trainer: Trainer) -> None:
        self._last_chance = trainer.step - trainer.collector.steps_into_episode
        if self._config.imitate and not trainer.step and not self._scored:
            card = self._score(trainer)
            self._keep(trainer, card)
            self._log(trainer, card)
            trainer.evaluation = None

    def on_step(self, trainer: Trainer) -> None:
        if self._unseen_info_keys and (episodes := trainer.episodes):
            self._unseen_info_keys -= {x for x in episodes if (np.abs(episodes[x]) > 0).any()}
        if trainer.collector.steps_into_episode:
            return
        is_wanted = is_due(trainer.plan.evaluation_period, self._last_chance, trainer.step)
        if trainer.step >= trainer.plan.config.steps or (is_wanted and self._can_afford(trainer)):
            card = self._score(trainer)
            self._spent, self._spent_at_the_end = self._spent + card.steps, 0
            self._keep(trainer, card)
            self._log(trainer, card)
        self._last_chance = trainer.step

    def on_end(self, trainer: Trainer) -> None:
        if not trainer.is_interrupted and trainer.logs.evaluation_at(trainer.step) is None:
            self._log(trainer, self._score(trainer))

    def on_error(self, trainer: Trainer, error: BaseException) -> None:
        if isinstance(error, EnvFault) and error.episode is not None:
            self.evaluator.failed.append(error.episode)

    def state(self) -> dict[str, Any]:
        steps = {"spent": self._spent, "simulator_steps": self.evaluator.steps}
        known = {"failed": self.evaluator.failed, "found_end": self._found_end}
        return {"validation": steps | known | {"scored": self._scored}}

    def add_rival(self, trainer: Trainer, steps: float) -> int:
        """Enters the present policy for the final choice. Gives the steps that this took."""
        player = PolicyPlayer(trainer.frozen_policy(), self._config.eval_epsilon)
        card = Scorecard(self.evaluator, player, self.stream)
        Allowance(self.evaluator, steps).play([card], _MOST_EPISODES)
        self._keep(trainer, card)
        return card.steps

    def best(self, trainer: Trainer) -> Scored:
        """It has the present policy play on against the best earlier ones."""
        self.settle_the_cap(trainer)
        scored = self._comparable()
        if not scored or scored[-1]["snapshot"]["steps"] < trainer.step:
            scored.append(self._as_scored(trainer, self._score(trainer)))
        if len(scored) == 1:
            return scored[0]
        policy, cards, before = trainer.frozen_policy(), [], self.evaluator.steps
        if self._config.constraints:
            with contextlib.suppress(EnvFault):  # The choice itself reports one.
                scored = self._steadied(trainer, scored)
        for one in scored:
            load = functools.partial(trainer.agent.model.assign, one["snapshot"]["variables"])
            player = PolicyPlayer(policy, self._config.eval_epsilon, prepare=load)
            cards.append(Scorecard(self.evaluator, player, self.stream))
            cards[-1].returns, cards[-1].steps = list(one["returns"]), one["steps"]
            for name, values in one["channels"].items():
                cards[-1].channel(name).extend(values)
        spare = self.steps_left_for_the_test(trainer.step) - self.least_for_the_test(cards[-1])
        steps = min(spare, self._left(_WITH_THE_CHOICE, trainer.step))
        steps += _TO_CHOOSE_WITHIN_LIMITS * trainer.step * bool(self._config.constraints)
        steps = min(steps, trainer.plan.config.budget_steps.get("choice", math.inf))
        allowance = Allowance(self.evaluator, steps)
        with trainer.agent.keeping_its_policy():
            rare_loss = self._extremes.experience().rewards.outlying_loss
            chosen = selection.choose(cards, allowance, rare_loss)
        self._spent_at_the_end += self.evaluator.steps - before
        self.has_chosen_a_safe_one = selection.is_safe(cards[chosen])
        return scored[chosen]

    def steps_left_for_the_test(self, step: int) -> float:
        return self._left(_WITH_THE_TEST + _TO_TEST_LIMITS * bool(self._config.constraints), step)

    def least_for_the_test(self, like: Scorecard) -> float:
        return like.cost(len(like) + FEWEST_EPISODES)[0] * (1 + len(self._config.baseline))

    @property
    def episodes(self) -> int:
        """Behind the latest evaluation."""
        return len(self._scored[-1]["returns"]) if self._scored else 1

    @property
    def episode_steps(self) -> float:
        """In the latest evaluation, or 0."""
        return float(self._scored[-1]["steps"] / self.episodes) if self._scored else 0.0

    def settle_the_cap(self, trainer: Trainer, seconds: float = 0) -> None:
        """With no time limit, episodes are played to their own end, if any has been seen to end."""
        evaluator, steps = self.evaluator, trainer.plan.expected_steps()
        if not evaluator.needs_a_cap:
            return
        is_known = trainer.plan.eval_factory is trainer.plan.factory
        longest = self._extremes.longest_episode
        if self._found_end is None and not (is_known and longest):
            self._found_end = evaluator.find_an_end(steps)
        longest = max(longest, self._found_end or 0)
        if seconds and not longest:
            longest = evaluator.find_an_end(math.inf, seconds)
        if longest:
            evaluator.cap_above(longest)
        else:
            evaluator.cap = int(np.clip(steps // _CUTS_PER_RUN, _SHORTEST_CUT, LONGEST_EPISODE))

    def _steadied(self, trainer: Trainer, scored: list[Scored]) -> list[Scored]:
        """Late snapshots swing about the limits, so each goes halfway to their mean.

        The last and the best also stay as they are, in case the mean is a poor policy.
        """
        late = [x for x in scored if x["snapshot"]["steps"] >= RIVALS_FROM * trainer.step]
        mean = _mean_of([x["snapshot"]["variables"] for x in late])
        player = PolicyPlayer(trainer.frozen_policy(), self._config.eval_epsilon)
        rivals = _best_and_latest(scored, 1)
        with trainer.agent.keeping_its_policy():
            for snapshot in (x["snapshot"] for x in late[:-1]):
                halfway = snapshot | {"variables": _mean_of([mean, snapshot["variables"]])}
                trainer.agent.model.assign(halfway["variables"])
                card = Scorecard(self.evaluator, player, self.stream)
                card.play(1)
                rivals.append(self._as_scored(trainer, card) | {"snapshot": halfway})
        return sorted(rivals, key=lambda x: x["snapshot"]["steps"])

    def _left(self, share: float, step: int) -> float:
        """If the user has chosen how much the curve takes, the later stages keep their shares."""
        spent = min(self._spent + self._spent_at_the_end, _WITH_THE_CHOICE * step)
        is_chosen = self._config.eval_episodes or self._config.eval_every_steps
        return share * step - (min(spent, _FOR_THE_CURVE * step) if is_chosen else spent)

    def _can_afford(self, trainer: Trainer) -> bool:
        config, evaluator = self._config, self.evaluator
        if config.eval_episodes or config.eval_every_steps or config.stop_at_return is not None:
            return True
        self.settle_the_cap(trainer)
        longest = self._extremes.longest_episode or self._found_end
        cost = (
            longest or evaluator.probed.time_limit or evaluator.cap or 0
        ) * evaluator.envs.fewest_at_once
        if self._scored:
            cost = self._scored[-1]["steps"] * evaluator.envs.fewest_at_once / self.episodes
        steps = trainer.plan.expected_steps(trainer.step)
        earned = _FOR_THE_CURVE * min(trainer.step + cost, steps) - self._spent
        return cost <= earned and self._spent + 2 * cost <= _FOR_THE_CURVE * steps

    def _score(self, trainer: Trainer) -> Scorecard:
        if self._last and self._last[0] == trainer.step:
            return self._last[1]
        config, steps = self._config, trainer.plan.expected_steps(trainer.step)
        player = PolicyPlayer(trainer.frozen_policy(), self._config.eval_epsilon)
        self.settle_the_cap(trainer)
        card = Scorecard(self.evaluator, player, self.stream)
        to_come = math.ceil(
            max(0, steps - trainer.step) / (trainer.plan.evaluation_period or math.inf)
        )
        share = (_FOR_THE_CURVE * steps - self._spent) / (to_come + 1)
        wanted, fewest = config.eval_episodes or _MOST_EPISODES, config.eval_episodes or 1
        Allowance(self.evaluator, share).play([card], wanted, fewest)
        if config.stop_at_return is not None and not config.eval_episodes:
            while (
                len(card) < _EPISODES_TO_CONFIRM_A_GOAL
                and np.mean(card.returns) >= config.stop_at_return
            ):
                card.play(min(4 * len(card), _EPISODES_TO_CONFIRM_A_GOAL))
        self._last, self._spent_at_the_end = (trainer.step, card), card.steps
        return card

    def _keep(self, trainer: Trainer, card: Scorecard) -> None:
        earlier = (one for one in self._comparable() if one["snapshot"]["steps"] < trainer.step)
        scored = [*earlier, self._as_scored(trainer, card)]
        self._scored = _best_and_latest(scored, _RECENT_RIVALS if self._config.constraints else 1)

    def _as_scored(self, trainer: Trainer, card: Scorecard) -> Scored:
        action = typical_action(self.evaluator.probed.interface.actions, card)
        played: Scored = {"returns": np.array(card.returns), "steps": card.steps}
        limited = (constraint.expression for constraint in self.evaluator.constraints)
        played["channels"] = {name: np.array(card.channel(name)) for name in limited}
        played |= {"shortfall": card.shortfall, "typical_action": action}
        cut = self.evaluator.cap if any(card.columns["is_capped"]) else None
        return {"snapshot": trainer.agent.snapshot(), "rules": self._rules, "cut": cut, **played}

    @property
    def _rules(self) -> list[Any]:
        config = self._config
        return [config.eval_epsilon, config.eval_max_episode_steps, len(self.evaluator.failed)]

    def _comparable(self) -> list[Scored]:
        """Not those that played other episodes, or longer or shorter ones, as before a resume."""
        cuts = None, self.evaluator.cap
        return [one for one in self._scored if one["rules"] == self._rules and one["cut"] in cuts]

    def _log(self, trainer: Trainer, card: Scorecard) -> None:
        card.warn_if_cut_short()
        result = card.evaluation(self._config.eval_episodes)
        seen = self.evaluator.envs.batch.info_keys_seen
        names = sorted(map(str, seen))
        for entry in sorted(self._unseen_info_keys):
            key, fold = InfoKey.of(entry)
            if all(map(math.isnan, result.info[entry])) or (fold != "last" and key not in seen):
                warnings.warn(
                    f"info_keys: no episode so far had a value for '{key}'."
                    f"{suggestion(key, names)} The keys of info are: {', '.join(names) or 'none'}.",
                    stacklevel=1,
                )
        self._unseen_info_keys.clear()
        trainer.evaluation = trainer.logs.evaluation(trainer.step, result.scores())
        trainer.logs.scalars(trainer.step, {"evaluation/episodes": result.episodes})


def _best_and_latest(scored: list[Scored], latest: int) -> list[Scored]:
    best = selection.ranked(*([x[name] for x in scored] for name in ("returns", "shortfall")))
    imitator = [0] * (scored[0]["snapshot"]["steps"] == 0)  # The run must not end below it.
    return [scored[i] for i in sorted({*imitator, *best[:_RIVALS], *range(len(scored))[-latest:]})]


def _mean_of(snapshots: list[Arrays]) -> Arrays:
    return {
        name: np.mean([x[name] for x in snapshots], 0) if np.result_type(last).kind == "f" else last
        for name, last in snapshots[-1].items()
    }
