"""Gives calibration what it needs of a run."""

from tfrl.common.seeding import derive_seed
from tfrl.evaluation import held_out
from tfrl.evaluation.episodes import Evaluator, OnStep, Predictor
from tfrl.training.trainer import Trainer


def calibrate(trainer: Trainer, evaluator: Evaluator | None) -> bool:
    """Returns whether that changed anything. With no `evaluator`, stored episodes have to do."""
    agent, plan, config = trainer.agent, trainer.plan, trainer.plan.config
    agent.prepare_policy()
    policy, apart = agent.policy, None

    def play(episodes: int, played_before: int, on_step: OnStep) -> None:
        assert evaluator
        seed = derive_seed(config.seed, "calibration", played_before, *evaluator.failed)
        evaluator.run(Predictor(policy.interface, policy.predict), episodes, seed, on_step)

    if config.monitor and plan.dataset and trainer.experience.is_offline:
        apart = held_out.store_of(plan.dataset, plan.logged_rows[1], config.history)
    moment, store = [agent.steps, agent.schedule.updates], agent.replay.main_store
    return policy.calibration.fit(
        config, moment, store, policy.has_intervals, play if evaluator else None, apart
    )
