"""Before the first step, has the policy imitate `init_from` in the states that it meets itself.

That is DAgger (Ross et al. 2011): the teacher plays a first round, and then only says what it would
have done, so the policy also learns how to get back from its own mistakes.
"""

import contextlib
import math
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.backend.devices import Device
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.validation import EnvFault
from tfrl.evaluation.baselines import player_for
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, EvaluationProtocol, Evaluator, Scorecard
from tfrl.evaluation.players import Player, PolicyPlayer, Predictor, RulePlayer, View
from tfrl.spaces.actions import all_from_outputs
from tfrl.spaces.interface import NEXT_STATE, STATE
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK
from tfrl.training.plan import Plan
from tfrl.training.startup import stored_policy
from tfrl.training.stored_plans import plan_stored_agent
from tfrl.training.teachers import find_teacher
from tfrl.training.trainer import Callback, Trainer

_ROUNDS, _SHORTEST_CUT = 4, 50
_FEWEST_UPDATES, _MOST_UPDATES = 50, 1_000  # In a round.
_DETOURS = 0.1  # The share of steps that take one of the teacher's actions from elsewhere.


class Imitating(Callback):
    def __init__(self, probed: ProbedEnv, saved: dict[str, Any] | None) -> None:
        self._probed, self._saved = probed, saved

    @property
    def steps(self) -> int:
        return int(self._saved["steps"]) if self._saved else 0

    def on_start(self, trainer: Trainer) -> None:
        from tfrl.agents.imitation import Imitation

        imitation, config = Imitation(trainer.agent, trainer.plan.agent), trainer.plan.config
        self._saved = self._saved or self._learn(trainer, imitation)
        if self._saved["lesson"]:
            imitation.guide(self._saved["lesson"], config.guided_steps)

    def state(self) -> dict[str, Any]:
        return {"imitation": self._saved}

    def _learn(self, trainer: Trainer, imitation: Any) -> dict[str, Any]:
        plan, config, policy = trainer.plan, trainer.plan.config, trainer.agent.policy
        teacher = _teacher_of(plan, trainer.agent.model.device)
        lesson = _Lesson(teacher, Predictor(policy.interface, policy.predict))
        steps = config.imitation_steps / _ROUNDS
        cap = min(config.eval_max_episode_steps or math.inf, max(steps, _SHORTEST_CUT))
        protocol = EvaluationProtocol(max_episode_steps=int(cap))
        with contextlib.closing(Evaluator(self._probed, protocol)) as evaluator:
            for index in range(_ROUNDS):
                stream = Stream(derive_seed(config.seed, "imitation", index), False)
                card = Scorecard(evaluator, lesson, stream)
                Allowance(evaluator, steps).play([card], math.ceil(steps))
                rows = lesson.so_far(trainer.agent.model.carried)
                if not index:
                    imitation.take_units(rows)
                kept = imitation.kept_of(rows)
                imitation.fit(kept, int(np.clip(steps / 2, _FEWEST_UPDATES, _MOST_UPDATES)))
        return {"steps": evaluator.steps, "lesson": kept if config.guided_steps else None}


def _teacher_of(plan: Plan, device: Device) -> Player:
    found = find_teacher(plan.teacher)
    if isinstance(state := found.source, dict):
        policy = stored_policy(state, plan_stored_agent(state["plan"], Path(found.name)), device)
        return PolicyPlayer(Predictor(policy.interface, policy.predict), reads_for_itself=True)
    if callable(found.source):
        return RulePlayer(found.source, "init_from")
    return player_for(found, plan.interface)


class _Lesson(Player):
    """Notes what the teacher would do. Until the first `so_far`, that is also what is done."""

    def __init__(self, teacher: Player, pupil: Predictor) -> None:
        self._teacher, (self._interface, self._predict) = teacher, pupil
        self._seen: list[Arrays] = []
        self._advice: list[Any] = []
        self._taught: list[np.ndarray] = []

    def begin(self, count: int, rng: np.random.Generator) -> None:
        self._teacher.begin(count, rng)
        self._rng, self._states = rng, np.zeros((count, self._interface.state_size), np.float32)

    def act(self, view: View) -> Any:
        interface, advice = self._interface, self._teacher.act(view)
        seen = {leaf.name: view.observations[leaf.name] for leaf in interface.leaves}
        self._seen.append(seen | {STATE: self._states[view.episodes]})
        has_learnt = len(self._taught) > 0
        self._advice += map(self._read, advice)
        if has_learnt or interface.state_size:
            outputs = self._predict(interface.as_inputs(self._seen[-1]))
            self._states[view.episodes] = outputs.get(NEXT_STATE, 0)
        if not has_learnt:
            return advice
        chosen = list(all_from_outputs(interface.actions, outputs))
        share = _DETOURS * (MASK not in view.observations)
        for row in np.flatnonzero(self._rng.random(len(chosen)) < share):
            other = self._taught[self._rng.integers(len(self._taught))]
            chosen[row] = interface.actions.to_env(other[None])[0]
        return chosen

    def so_far(self, carried: dict[str, arrays.Field]) -> Arrays:
        from tfrl.agents.imitation import ACTION

        rows, self._taught = arrays.concatenate(self._seen), list(self._advice)
        ends = np.cumsum([math.prod(field.shape) for field in carried.values()], dtype=int)
        for (name, field), x in zip(
            carried.items(), np.split(rows.pop(STATE), ends, 1), strict=False
        ):
            rows[name] = x.reshape(len(x), *field.shape).astype(field.dtype)
        return rows | {ACTION: np.array(self._taught)}

    def _read(self, action: Any) -> np.ndarray:
        try:
            return self._interface.actions.from_env(action)
        except (BadValue, TypeError, ValueError) as error:
            raise EnvFault(f"init_from gave a bad action: {error}.") from None
