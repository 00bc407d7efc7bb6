"""Sets the last policy's intervals and monitor, before it is exported and checkpointed."""

from tfrl.common.seeding import derive_seed
from tfrl.evaluation import held_out
from tfrl.evaluation.episodes import Evaluator, OnStep
from tfrl.training.trainer import Callback, Trainer


class Calibration(Callback):
    def __init__(self, evaluator: Evaluator | None) -> None:
        """With no `evaluator`, stored episodes have to do."""
        self._evaluator = evaluator

    def on_step(self, trainer: Trainer) -> None:
        if trainer.is_stopping:
            self.on_stop(trainer)

    def on_stop(self, trainer: Trainer) -> None:
        if not trainer.is_interrupted:
            self.calibrate(trainer)

    def calibrate(self, trainer: Trainer) -> None:
        """Does nothing to a policy that is calibrated already."""
        agent, plan, config = trainer.agent, trainer.plan, trainer.plan.config
        evaluator, predictor, apart = self._evaluator, trainer.frozen_policy(), None

        def play(episodes: int, played_before: int, on_step: OnStep) -> None:
            assert evaluator
            seed = derive_seed(config.seed, "calibration", played_before, *evaluator.failed)
            evaluator.run(predictor, episodes, seed, on_step)

        if config.monitor and plan.dataset and "env" not in plan.agent.sampler.sources:
            apart = held_out.store_of(plan.dataset, plan.logged_rows[1], config.history)
        moment, store = [agent.steps, agent.updates], agent.buffer.main_store
        agent.policy.calibration.fit(
            config, moment, store, agent.policy.has_intervals, play if evaluator else None, apart
        )
