"""Chooses the policy that a run delivers, and sets its intervals and its monitor."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from tfrl.common.seeding import derive_seed
from tfrl.envs.steps import Move
from tfrl.evaluation import held_out
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Evaluator, Scorecard
from tfrl.evaluation.players import PolicyPlayer, Predictor
from tfrl.training.callbacks.validation import Validation
from tfrl.training.trainer import Callback, Trainer


class Delivery(Callback):
    """The agent keeps its last weights, which a resumed run goes on from."""

    def __init__(self, validation: Validation | None) -> None:
        self._validation = validation
        self.earlier: dict[str, Any] | None = None  # The snapshot, if it is not the last policy.
        self.typical_action: Any = None

    def on_stop(self, trainer: Trainer) -> None:
        if trainer.is_interrupted:
            return
        trainer.agent.prepare_policy()
        if self._validation:
            best = self._validation.best(trainer)
            self.typical_action = best["typical_action"]
            if best["snapshot"]["steps"] < trainer.step:
                self.earlier = best["snapshot"] | {"calibration": None}
        with self.policy(trainer):
            # A game's turns are not the steps of one player, whose returns intervals are about.
            validation = None if trainer.plan.lineup else self._validation
            calibrate(trainer, validation.evaluator if validation else None)
            if self.earlier:
                self.earlier["calibration"] = trainer.agent.policy.calibration.state()

    def state(self) -> dict[str, Any]:
        return {"delivered": self.earlier}

    def step(self, trainer: Trainer) -> int:
        return int(self.earlier["steps"]) if self.earlier else trainer.step

    @contextlib.contextmanager
    def policy(self, trainer: Trainer) -> Iterator[Predictor]:
        """Meanwhile the agent's policy is the delivered one."""
        agent, predictor = trainer.agent, trainer.frozen_policy()
        with agent.keeping_its_policy() if self.earlier else contextlib.nullcontext():
            if self.earlier:
                agent.model.assign(self.earlier["variables"])
                agent.policy.calibration.clear()
                agent.policy.calibration.restore(self.earlier["calibration"])
            yield predictor


def calibrate(trainer: Trainer, evaluator: Evaluator | None = None) -> None:
    """With no `evaluator`, stored episodes have to do. A calibrated policy is left as it is."""
    agent, plan, config, apart = trainer.agent, trainer.plan, trainer.plan.config, None

    def play(episodes: int, played_before: int, on_step: Callable[[Move], None]) -> None:
        assert evaluator
        stream = Stream(
            derive_seed(config.seed, "calibration", played_before, *evaluator.failed), False
        )
        policy = Predictor(agent.policy.interface, agent.policy.predict)
        card = Scorecard(evaluator, PolicyPlayer(policy, config.eval_epsilon), stream)
        card.on_step = lambda move: on_step(move) if move.episode < episodes else None
        card.play(episodes)

    if config.monitor and plan.dataset and "env" not in plan.agent.sampler.sources:
        apart = held_out.store_of(plan.dataset, plan.logged_rows[1], config.history)
    moment, store = [agent.steps, agent.updates], agent.buffer.main_store
    agent.policy.calibration.fit(
        config, moment, store, agent.policy.has_intervals, play if evaluator else None, apart
    )
