"""An algorithm with its experience. The run loop and `tfrl.Agent` both drive this one."""

import math
from typing import Any

import numpy as np

from tfrl.agents.acting import Acting
from tfrl.agents.cycle import Cycle, Inputs, Learned
from tfrl.agents.model import Model
from tfrl.agents.policy import PolicyGraph
from tfrl.agents.schedule import UpdateSchedule
from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.learner import Calibrated
from tfrl.backend.devices import Device
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import Diverged
from tfrl.envs.goals import ACHIEVED, DESIRED
from tfrl.envs.vector import Step
from tfrl.experience.episodes import Episodes
from tfrl.experience.moments import ObservationMoments
from tfrl.experience.replay import Replay, Sample

Metrics = dict[str, float]
_RECENT_STEPS = 20_000
_STATES_PER_LOG = 32
_IN_REWARD_UNITS = ("q_mean", "q_max", "td_error", "actor_loss", "temperature")


class ReplayAgent:
    def __init__(self, spec: AgentSpec, device: Device) -> None:
        self._settings = spec.experience
        self._streams = np.arange(spec.sources * spec.num_envs).reshape(spec.sources, -1)
        self._learning_rate_at = spec.optimizer.rate_at
        self.model = Model(spec, device)
        self.policy = PolicyGraph(self.model, spec.interface)
        self.cycle = Cycle(self.model, spec.device, spec.seed)
        extras, streams = spec.algorithm.extras(spec.settings), spec.sources * spec.num_envs
        self.replay = Replay(
            spec.experience, spec.interface, extras, streams, spec.seed, self.model.memory_width
        )
        self.acting = Acting(spec, self.model.carried)
        self.schedule = UpdateSchedule(spec.experience.ratio)
        normalizes = spec.inputs.normalize_observations
        self.moments = ObservationMoments(spec.interface.observations.leaves if normalizes else ())
        # With `overlap`: what the running updates drew, and the metrics of finished ones.
        self._running: Sample | None = None
        self._unreported: Metrics = {}

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @property
    def gradient_steps(self) -> int:
        return self.schedule.updates * self._settings.gradient_steps

    def cycles_due(self) -> int:
        return self.schedule.cycles_due() if self.replay.can_be_drawn else 0

    def learn_and_act(self, observations: Arrays) -> tuple[np.ndarray, Metrics]:
        """Runs the updates that are due and picks actions, in one cycle where it can."""
        if self._settings.prioritized:  # What is drawn and stored next depends on the priorities.
            self._finish_learning()
        cycles, updates = self.cycles_due(), self._settings.ratio.updates_per_cycle
        if not cycles:
            return self.act(observations), {}
        for _ in range(cycles - 1):
            self.learn(updates)
        sample, inputs = self._draw(updates)
        inputs |= self.acting.inputs(observations)
        if not self._settings.ratio.overlap:
            learned, outputs = self.cycle.run(inputs)
            metrics = self._take_in(learned, sample)
        else:
            learned, outputs = self.cycle.act_and_start_learning(inputs)
            metrics = self._take_in(learned, self._running) or self._unreported
            self._running, self._unreported = sample, {}
        return self.acting.actions(outputs, observations, self.steps), metrics

    def act(self, observations: Arrays) -> np.ndarray:
        if (actions := self.acting.warm_up_actions(observations, self.steps)) is not None:
            return actions
        outputs = self.cycle.run(self.acting.inputs(observations))[1]
        return self.acting.actions(outputs, observations, self.steps)

    def learn(self, updates: int) -> Metrics:
        self._finish_learning()
        sample, inputs = self._draw(updates)
        return self._take_in(self.cycle.run(inputs)[0], sample)

    def observe(
        self, observations: Arrays, actions: np.ndarray, step: Step, actor: int | None
    ) -> None:
        """Takes a step of its own environments, or of an actor's."""
        streams = self._streams[actor or 0]
        if actor is None:
            observations = self.acting.advance(observations, actions, step.ended)
        if (stepped := step.stepped) is not None:
            self.break_episodes(~stepped, actor or 0)
            observations, step = arrays.rows(observations, stepped), step.only(stepped)
            actions, streams = actions[stepped], streams[stepped]
        if len(actions):
            self.replay.add(observations, actions, step, streams)
            self.moments.add(observations)
            if (
                self._settings.hindsight
            ):  # Most of the goals that learning meets were achieved ones.
                self.moments.add(observations | {DESIRED: observations[ACHIEVED]})
            self.schedule.steps += len(actions)

    def add_dataset(self, episodes: Episodes, which: np.ndarray) -> None:
        self.replay.add_dataset(episodes, which)
        for steps in episodes.steps(which):
            self.moments.add(steps["observation"])

    def break_episodes(self, broken: np.ndarray, source: int = 0) -> None:
        """No transition will span the break in these environments."""
        self.replay.store.end_episodes(self._streams[source][broken])

    def metrics(self) -> Metrics:
        """What is known without an update: schedules, and uncertainty on recent states."""
        metrics = self.acting.explorer.metrics(self.steps) | self.replay.metrics(self.steps)
        metrics["learning_rate"] = self._learning_rate_at(self.steps)
        if len(self.replay) and self.policy.has_spreads:
            spreads = self._recent_spreads(_STATES_PER_LOG)
            metrics |= {name: float(values.mean()) for name, values in spreads.items()}
        return metrics

    def prepare_policy(self) -> None:
        """Call this before the policy is evaluated or stored. It refuses weights with NaN."""
        self._finish_learning()
        for name, values in self.model.values(self.model.variables).items():
            if not np.isfinite(values).all():
                raise Diverged(self.steps, f"the {name} weights are no longer finite")
        if self.policy.calibration.moment != [self.steps, self.schedule.updates]:
            self.policy.calibration.clear()
        if isinstance(self.model.learner, Calibrated) and len(self.replay):
            self.model.learner.calibrate(self._recent_spreads)

    def state(self) -> dict[str, Any]:
        self.prepare_policy()
        return self.schedule.state() | {
            "unreported": self._unreported,
            "variables": self.model.values(self.model.variables),
            **self.acting.state(),
            "calibration": self.policy.calibration.state(),
            "moments": self.moments.state(),
            "rewards": self.replay.rewards.state(),
            "replay": self.replay.state() if self._settings.save_replay else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.schedule.restore(state)
        self._unreported = state["unreported"]
        self.model.restore(state["variables"], self.model.variables)
        self.acting.restore(state)
        self.policy.calibration.restore(state["calibration"])
        self.moments.restore(state["moments"])
        self.replay.rewards.restore(state["rewards"])
        if state["replay"] is None:
            self.schedule.warm_up_again()
        else:
            self.replay.restore(state["replay"])

    def _draw(self, updates: int) -> tuple[Sample, Inputs]:
        rewards = self.replay.rewards
        rewards.follow(updates * self._settings.gradient_steps, self._learning_rate_at(self.steps))
        sample = self.replay.sample(updates, self.steps)
        self.schedule.updates += updates
        moments, scale = self.moments.means_and_stds(), np.array(rewards.scale, np.float32)
        return sample, {"batches": sample.batches, "moments": moments, "reward_scale": scale}

    def _finish_learning(self) -> None:
        if self._running:
            self._unreported = self._take_in(self.cycle.finish_learning(), self._running)
            self._running = None

    def _take_in(self, learned: Learned | None, sample: Sample | None) -> Metrics:
        if learned is None or sample is None:
            return {}
        for name, value in learned.metrics.items():
            if not math.isfinite(value):  # XLA lets NaN through its own checks.
                raise Diverged(self.steps, f"{name} is {value}")
            if name in _IN_REWARD_UNITS:
                learned.metrics[name] = value / sample.reward_scale
        if learned.priorities is not None:
            self.replay.update_priorities(sample, learned.priorities)
        return learned.metrics

    def _recent_spreads(self, count: int) -> Arrays:
        self.cycle.wait()
        return self.policy.chosen_spreads(self.replay.recent_observations(count, _RECENT_STEPS))
