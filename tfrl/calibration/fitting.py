"""Sets a finished policy's intervals and monitor, on episodes that nothing was trained on."""

import collections
import warnings
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.backend import tf
from tfrl.backend.devices import Device
from tfrl.calibration import intervals
from tfrl.calibration.forward_model import Tensors
from tfrl.calibration.monitor import FEWEST_HEALTHY_EPISODES, MONITOR, Transitions
from tfrl.calibration.monitor_graph import MonitorGraph
from tfrl.common.arrays import Arrays
from tfrl.envs.steps import Move
from tfrl.experience.settings import MONITORED_STEPS
from tfrl.experience.store import Store
from tfrl.networks.choices import Choices
from tfrl.spaces.interface import Interface

# play(episodes, played_before, on_step) has the policy play so many new episodes.
Play = Callable[[int, int, Callable[[Move], None]], object]

_EPISODES_IN_A_ROUND, _ENOUGH_EPISODES, _MOST_EPISODES = 10, 200, 1_000
_HELD_OUT_OF_AN_OWN_LOOP = 0.2


class Settings(Protocol):
    monitor: bool
    calibration_episodes: int | None
    gamma: float
    seed: int
    execution: str


class Calibration:
    """It holds only for the weights of one moment, so further learning clears it."""

    def __init__(self, interface: Interface, device: Device) -> None:
        self._interface, self._device = interface, device
        self._transitions = Transitions(interface)
        self._widest = intervals.widest()
        with device.scope():
            self._interval_weights = tf.Variable(self._widest, trainable=False)
        self.moment: list[int] | None = None  # In steps and in updates.
        self.monitor: MonitorGraph | None = None
        self.figures: dict[str, Any] = {}  # For the export's record, and for the summary.

    def fit(
        self,
        settings: Settings,
        moment: list[int],
        store: Store,
        has_intervals: bool,
        play: Play | None = None,
        held_out: Store | None = None,
    ) -> None:
        """The monitor learns from `store`. Its alarm is set on the episodes from `play`, or else
        on the logged ones in `held_out`, or else on the newest in `store`.
        """
        sets_intervals = has_intervals and play is not None
        if self.moment is not None or not (settings.monitor or sets_intervals):
            return
        episodes = _play(play, settings, moment[0] // 2, sets_intervals) if play else []
        if sets_intervals:
            self._set_intervals(episodes, settings.gamma)
        if settings.monitor:
            self._set_monitor(settings, store, episodes, held_out)
        self.moment = moment

    def clear(self) -> None:
        if self.moment is not None:
            self.moment, self.monitor, self.figures = None, None, {}
            self._interval_weights.assign(self._widest)

    def allow_for(self, lowest: float, highest: float, gamma: float) -> None:
        """Until it is calibrated, an interval holds any return that such rewards can make."""
        self._widest = intervals.widest(lowest, highest, gamma)
        if "intervals" not in self.figures:
            self._interval_weights.assign(self._widest)

    def interval(self, outputs: Tensors, action: tf.Tensor) -> Tensors:
        """The export's `return_low` and `return_high`, from its other outputs."""
        actions, weights = self._interface.actions, self._interval_weights
        shares = Choices(actions.choices, is_scalar=not actions.shape).shares(
            action, outputs["q_std"]
        )
        ends = weights[:, :1]
        for column, name in enumerate(intervals.INPUTS, 1):
            if name in outputs:
                ends += weights[:, column, None] * tf.reduce_sum(outputs[name] * shares, axis=1)
        return {
            "return_low": tf.reduce_min(ends, axis=0),
            "return_high": tf.reduce_max(ends, axis=0),
        }

    def record(self, has_intervals: bool) -> dict[str, Any]:
        """What an export says of its intervals and its monitor."""
        known = {"level": intervals.LEVEL, "calibrated": False} | self.figures.get("intervals", {})
        return self.figures | ({"intervals": known} if has_intervals else {})

    def state(self) -> dict[str, Any]:
        variables = self.monitor.variables if self.monitor else {}
        return {
            "moment": self.moment,
            "figures": self.figures,
            "interval_weights": self._interval_weights.numpy(),
            MONITOR: {name: np.asarray(variable.numpy()) for name, variable in variables.items()},
        }

    def restore(self, state: dict[str, Any] | None) -> None:
        if not state:
            return
        self.moment, self.figures, self.monitor = state["moment"], state["figures"], None
        self._interval_weights.assign(state["interval_weights"])
        if state[MONITOR]:
            self.monitor = MonitorGraph(self._interface, self._device, seed=0)
            for name, variable in self.monitor.variables.items():
                variable.assign(state[MONITOR][name])

    def _set_intervals(self, episodes: Sequence[Sequence[Move]], gamma: float) -> None:
        outcomes = [one for steps in episodes if len((one := _outcomes(steps, gamma)).earned)]
        if len(outcomes) >= intervals.FEWEST_EPISODES:
            weights, figures = intervals.calibrate(outcomes)
            self._interval_weights.assign(weights)
            known = {"calibrated": True, "gamma": gamma, "episodes": len(outcomes)}
            self.figures["intervals"] = known | figures

    def _set_monitor(
        self,
        settings: Settings,
        store: Store,
        episodes: Sequence[Sequence[Move]],
        held_out: Store | None,
    ) -> None:
        oldest = store.added - min(len(store), MONITORED_STEPS)
        slots = np.arange(oldest, store.added) % store.capacity
        if episodes:
            source = "episodes of the delivered policy"
            healthy = list(filter(None, map(self._transitions.of_played, episodes)))
        elif held_out is not None:
            source = "held-out logged episodes"
            healthy = self._stored_episodes(held_out, np.arange(len(held_out)))
        else:
            source = "the newest training episodes"
            slots, newest = np.split(slots, [round((1 - _HELD_OUT_OF_AN_OWN_LOOP) * len(slots))])
            healthy = self._stored_episodes(store, newest)
        if len(healthy) < FEWEST_HEALTHY_EPISODES or not len(slots := _whole(store, slots)):
            warnings.warn(
                f"The export has no monitor: its alarm needs at least {FEWEST_HEALTHY_EPISODES} "
                f"{source.removeprefix('the ')}, and steps to learn from. Gather more episodes.",
                stacklevel=1,
            )
            return
        self.monitor = monitor = MonitorGraph(self._interface, self._device, settings.seed)
        monitor.fit(self._stored_steps(store, slots), settings.execution)
        monitor.set_limits(healthy)
        size = monitor.transitions.evidence.size
        self.figures[MONITOR] = {"evidence_size": size, "episodes": len(healthy), "source": source}

    def _stored_episodes(self, store: Store, slots: np.ndarray) -> list[Arrays]:
        """For successive slots of one stream."""
        starts = np.flatnonzero(store.begins_episode(slots))
        pieces = (_whole(store, piece) for piece in np.split(slots, starts))
        return [self._stored_steps(store, piece) for piece in pieces if len(piece)]

    def _stored_steps(self, store: Store, slots: np.ndarray) -> Arrays:
        before, after = _sides(store, slots)
        actions = list(self._interface.actions.to_env(store.take("action", slots)))
        return self._transitions.of_stored(before, actions, after)


def _play(play: Play, settings: Settings, most_steps: int, needs_returns: bool) -> list[list[Move]]:
    """Without `calibration_episodes`, it plays in rounds until `most_steps` are used up."""
    wanted, episodes = settings.calibration_episodes, list[list[Move]]()
    most = _MOST_EPISODES if wanted is None else wanted
    played: dict[int, list[Move]] = collections.defaultdict(list)

    def keep(move: Move) -> None:
        if not settings.monitor:  # Pictures would fill the memory.
            move = move._replace(observation={}, next_observation={})
        played[move.episode].append(move)

    def have_shown_enough() -> bool:
        """An episode that is cut shows only a part of a return."""
        unseen = sum(settings.gamma ** len(x) for x in episodes if not x[-1].terminated)
        is_enough = len(episodes) - unseen * needs_returns >= _ENOUGH_EPISODES
        return is_enough or sum(map(len, episodes)) >= max(most_steps, 1)

    while len(episodes) < most and (wanted or not have_shown_enough()):
        play(min(_EPISODES_IN_A_ROUND, most - len(episodes)), len(episodes), keep)
        episodes += [played.pop(index) for index in sorted(played)]
    return episodes


def _outcomes(steps: Sequence[Move], gamma: float) -> intervals.Outcomes:
    inputs = [[1, *(step.chosen.get(name, 0) for name in intervals.INPUTS)] for step in steps]
    rewards = [step.reward for step in steps]
    return intervals.outcomes_of(np.array(inputs, float), rewards, steps[-1].terminated, gamma)


def _whole(store: Store, slots: np.ndarray) -> np.ndarray:
    """Leaves out an episode's last step if its own observation stands in for the next."""
    before, after = _sides(store, slots)
    is_same = [(before[x] == after[x]).all(axis=tuple(range(1, before[x].ndim))) for x in before]
    return slots[store.following(slots)[1] | ~np.all(is_same, axis=0)]


def _sides(store: Store, slots: np.ndarray) -> tuple[Arrays, Arrays]:
    return store.leaves_at(slots, "observation"), store.leaves_at(slots, "next_observation")
