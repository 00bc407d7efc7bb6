"""Sets the last policy's intervals and monitor, on episodes that nothing was trained on."""

import collections
import warnings

import numpy as np

from tfrl.calibration import intervals
from tfrl.calibration.transitions import Transitions
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.evaluation import held_out
from tfrl.evaluation.episodes import Evaluator, Move, Predictor, is_whole, steps_of
from tfrl.experience.settings import MONITORED_STEPS
from tfrl.experience.store import Store
from tfrl.training.plan import FEWEST_HEALTHY_EPISODES
from tfrl.training.trainer import Trainer

_EPISODES_IN_A_ROUND, _MOST_EPISODES = 10, 200
_HELD_OUT_OF_AN_OWN_LOOP = 0.2


def calibrate(trainer: Trainer, evaluator: Evaluator | None) -> bool:
    """Returns whether that changed anything. With no `evaluator`, stored episodes have to do."""
    agent, config = trainer.agent, trainer.plan.config
    agent.prepare_policy()
    calibration = agent.policy.calibration
    sets_intervals = evaluator is not None and "intervals" in agent.policy.record()
    if calibration.moment is not None or not (config.monitor or sets_intervals):
        return False
    episodes = _play(trainer, evaluator) if evaluator else []
    if sets_intervals:
        calibration.set_intervals([_outcomes(x, config.gamma) for x in episodes], config.gamma)
    if config.monitor:
        _set_monitor(trainer, episodes)
    calibration.moment = [agent.steps, agent.schedule.updates]
    return True


def _play(trainer: Trainer, evaluator: Evaluator) -> list[list[Move]]:
    policy, config = trainer.agent.policy, trainer.plan.config
    wanted, episodes = config.calibration_episodes, list[list[Move]]()
    most, steps_left = _MOST_EPISODES if wanted is None else wanted, trainer.agent.steps // 2
    while len(episodes) < most and (wanted or steps_left > 0 or not episodes):
        played: dict[int, list[Move]] = collections.defaultdict(list)

        def keep(move: Move, played: dict[int, list[Move]] = played) -> None:
            if not config.monitor:  # Pictures would fill the memory.
                move = move._replace(
                    observation={}, outcome=move.outcome._replace(next_observation={})
                )
            played[move.episode].append(move)

        count = min(_EPISODES_IN_A_ROUND, most - len(episodes))
        seed = derive_seed(config.seed, "calibration", len(episodes), *evaluator.failed)
        evaluator.run(Predictor(policy.interface, policy.predict), count, seed, keep)
        episodes += [played[index] for index in sorted(played)]
        steps_left -= sum(map(len, played.values()))
    return episodes


def _outcomes(moves: list[Move], gamma: float) -> intervals.Outcomes:
    inputs = np.array(
        [[1, *(move.chosen.get(x, 0) for x in intervals.INPUTS)] for move in moves], float
    )
    rewards = [move.outcome.reward for move in moves]
    return intervals.outcomes_of(inputs, rewards, moves[-1].outcome.terminated, gamma)


def _set_monitor(trainer: Trainer, episodes: list[list[Move]]) -> None:
    plan, store = trainer.plan, trainer.agent.replay.main_store
    transitions, source = Transitions(plan.interface), "episodes of the last policy"
    slots = np.arange(store.added - min(len(store), MONITORED_STEPS), store.added) % store.capacity
    whole = (list(filter(is_whole, moves)) for moves in episodes)
    healthy = [steps_of(transitions, moves) for moves in whole if moves]
    if not episodes and plan.dataset and trainer.experience.is_offline:
        apart = held_out.store_of(plan.dataset, plan.logged_rows[1], plan.config.history)
        source = "held-out logged episodes"
        healthy = _stored_episodes(trainer, apart, np.arange(len(apart)))
    elif not episodes:
        kept, source = (
            round((1 - _HELD_OUT_OF_AN_OWN_LOOP) * len(slots)),
            "the newest training episodes",
        )
        slots, healthy = slots[:kept], _stored_episodes(trainer, store, slots[kept:])
    if len(healthy) < FEWEST_HEALTHY_EPISODES or not len(slots := _whole(store, slots)):
        warnings.warn(
            f"The export has no monitor: its alarm needs at least {FEWEST_HEALTHY_EPISODES} "
            f"{source.removeprefix('the ')}, and steps to learn from. Gather more episodes.",
            stacklevel=1,
        )
        return
    steps, config = _stored_steps(trainer, store, slots), plan.config
    trainer.agent.policy.calibration.set_monitor(
        steps, healthy, source, config.seed, config.execution
    )


def _stored_episodes(trainer: Trainer, store: Store, slots: np.ndarray) -> list[Arrays]:
    """For successive slots of one stream."""
    pieces = (
        _whole(store, x) for x in np.split(slots, np.flatnonzero(store.begins_episode(slots)))
    )
    return [_stored_steps(trainer, store, piece) for piece in pieces if len(piece)]


def _whole(store: Store, slots: np.ndarray) -> np.ndarray:
    """Leaves out an episode's last step if its own observation stands in for the next."""
    before, after = (store.leaves_at(slots, side) for side in ("observation", "next_observation"))
    is_same = [(before[x] == after[x]).all(axis=tuple(range(1, before[x].ndim))) for x in before]
    return slots[store.following(slots)[1] | ~np.all(is_same, axis=0)]


def _stored_steps(trainer: Trainer, store: Store, slots: np.ndarray) -> Arrays:
    interface = trainer.plan.interface
    before, after = (store.leaves_at(slots, side) for side in ("observation", "next_observation"))
    actions = list(interface.actions.to_env(store.take("action", slots)))
    return Transitions(interface).of_stored(before, actions, after)
