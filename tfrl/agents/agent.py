"""An algorithm with its experience. The run loop and `tfrl.Agent` both drive this one."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from tfrl.agents.acting import Acting
from tfrl.agents.cycle import Cycle, Inputs, Learned
from tfrl.agents.model import Model
from tfrl.agents.policy import PolicyGraph
from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import Acted
from tfrl.algorithms.learner import REFERENCE_STD
from tfrl.backend.devices import Device
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import Diverged
from tfrl.envs.goals import ACHIEVED, DESIRED
from tfrl.envs.steps import Step
from tfrl.experience.buffer import Buffer, Sample
from tfrl.experience.episodes import Episodes
from tfrl.experience.moments import ObservationMoments
from tfrl.experience.sampler import Schedule
from tfrl.experience.units import Units

Metrics = dict[str, float]
_RECENT_STEPS = 20_000
_STATES_PER_LOG = 32
_IN_REWARD_UNITS = ("q_mean", "q_max", "td_error", "actor_loss", "temperature")


class LearningAgent:
    def __init__(self, spec: AgentSpec, device: Device) -> None:
        self._sampler, self._pace = spec.sampler, spec.sampler.pace
        self._streams = np.arange(spec.sources * spec.num_envs).reshape(spec.sources, -1)
        self._learning_rate_at = spec.optimizer.rate_at
        self.model = Model(spec, device)
        self.policy = PolicyGraph(self.model, spec.interface)
        self.cycle = Cycle(self.model, spec.device, spec.seed)
        extras, memory_width = spec.algorithm.extras(spec.settings), self.model.memory_width
        self.buffer = Buffer(
            spec.sampler, spec.interface, extras, self._streams.size, spec.seed, memory_width
        )
        self.acting = Acting(spec, self.model.carried)
        self.schedule = Schedule(self._pace)
        leaves = spec.interface.observations.leaves if spec.inputs.normalize_observations else ()
        self.moments = ObservationMoments(leaves, keeps_one_hot=spec.inputs.curiosity > 0)
        if self.buffer.later_steps:  # The goals that were set show little of those that it meets.
            self.moments.vectors = [name for name in self.moments.vectors if name != DESIRED]
        narrowed = spec.interface.actions if spec.algorithm.narrows_amounts else None
        self.units = Units(self.moments, self.buffer.rewards, narrowed, self._streams.size)
        # With `overlap`: what the running updates drew, and the metrics of finished ones.
        self._running: Sample | None = None
        self._unreported: Metrics = {}

    @property
    def steps(self) -> int:
        return self.schedule.steps

    @property
    def updates(self) -> int:
        return self.schedule.updates

    @property
    def gradient_steps(self) -> int:
        return self.updates * self._pace.gradient_steps

    @property
    def can_learn(self) -> bool:
        return self._sampler.is_ready(self.buffer)

    def cycles_due(self, acts_next: bool = False) -> int:
        """With `acts_next`, only those that cannot wait for `learn_and_act`."""
        will_wait = acts_next and self._pace.can_wait
        return self.schedule.cycles_due() if not will_wait and self.can_learn else 0

    def act(self, observations: Arrays) -> Acted:
        return self.acting.act(self.cycle.run, observations, self.steps)

    def learn_and_act(self, observations: Arrays) -> tuple[Acted, Metrics]:
        """Runs the updates that are due and picks actions, in one cycle where it can."""
        if self.buffer.priorities:  # What is drawn and stored next depends on them.
            self._finish_learning()
        cycles, updates = self.cycles_due(), self._pace.updates_per_cycle
        if not cycles:
            return self.act(observations), {}
        for _ in range(cycles - 1):
            self.learn(updates)
        sample, inputs = self._draw(updates)
        inputs |= self.acting.inputs(observations)
        if not self._pace.overlap:
            learned, outputs = self.cycle.run(inputs)
            metrics = self._take_in(learned, sample)
        else:
            learned, outputs = self.cycle.act_and_start_learning(inputs)
            metrics = self._take_in(learned, self._running) or self._unreported
            self._running, self._unreported = sample, {}
        return self.acting.from_outputs(outputs, observations, self.steps), metrics

    def learn(self, updates: int) -> Metrics:
        self._finish_learning()
        sample, inputs = self._draw(updates)
        return self._take_in(self.cycle.run(inputs)[0], sample)

    def observe(self, observations: Arrays, acted: Acted, step: Step, source: Any = None) -> None:
        """Takes a step of its own environments, or of a `source`: an actor, or seats and games."""
        if source is None:
            acted = self.acting.advance(observations, acted, step.ended)
        actions, extras, streams = acted.action, dict(acted.extras), self._streams[source or 0]
        if (stepped := step.stepped) is not None:
            self.break_episodes(~stepped, source or 0)
            observations, extras = arrays.rows(observations, stepped), arrays.rows(extras, stepped)
            actions, streams, step = actions[stepped], streams[stepped], step.only(stepped)
        if len(actions):
            self.buffer.add(observations, actions, step, streams, extras)
            self.moments.add(observations)
            if self.buffer.later_steps:  # Most of the goals that learning meets were achieved ones.
                self.moments.add(observations | {DESIRED: observations[ACHIEVED]})
            lengths = step.episodes.get("length", ())
            self.units.count(len(actions), int(np.count_nonzero(step.ended)), lengths)
            self.schedule.steps += len(actions)

    def add_dataset(self, episodes: Episodes, which: np.ndarray) -> None:
        self.buffer.add_dataset(episodes, which)
        for steps in episodes.steps(which):
            self.moments.add(steps["observation"])
        assert self.buffer.logged is not None
        self.units.count(len(self.buffer.logged), episodes=0, lengths=[0])  # They may be of any.
        self.units.look_at(self.buffer.logged)

    def break_episodes(self, broken: np.ndarray, source: Any = 0) -> None:
        """No transition will span the break in these environments."""
        self.buffer.store.end_episodes(self._streams[source][broken])

    def metrics(self) -> Metrics:
        """What is known without an update: schedules, and uncertainty on recent states."""
        metrics = self.acting.explorer.metrics(self.steps) | self._sampler.metrics(self.steps)
        metrics["reward_scale"] = self.buffer.rewards.scale
        metrics["learning_rate"] = self._learning_rate_at(self.steps)
        if len(self.buffer) and self.policy.has_spreads:
            spreads = self._recent_spreads(_STATES_PER_LOG)
            metrics |= {name: float(values.mean()) for name, values in spreads.items()}
        return metrics

    def prepare_policy(self) -> None:
        """Call this before the policy is evaluated or stored. It refuses weights with NaN."""
        self._finish_learning()
        for name, values in self.model.values(self.model.variables).items():
            if not np.isfinite(values).all():
                raise Diverged(self.steps, f"the {name} weights are no longer finite")
        if self.policy.calibration.moment != [self.steps, self.updates]:
            self.policy.calibration.clear()
        seen, gamma = self.buffer.rewards, self._sampler.rewards.gamma
        self.policy.calibration.allow_for(seen.lowest, seen.highest, gamma)
        if (reference := self.model.variables.get(REFERENCE_STD)) is not None and len(self.buffer):
            self.model.assign({REFERENCE_STD: self._recent_spreads(reference.shape[0])["q_std"]})

    def snapshot(self) -> dict[str, Any]:
        """The part of `state` that exports the present policy, or starts another agent from it."""
        names = {*self.model.weights, *self.policy.variable_names, *self.model.units}
        variables = self.model.values(name for name in self.model.variables if name in names)
        return {"steps": self.steps, "variables": variables, "moments": self.moments.state()}

    @contextlib.contextmanager
    def keeping_its_policy(self) -> Iterator[None]:
        """Meanwhile, the model may be given a snapshot's variables and its calibration."""
        variables, calibration = self.snapshot()["variables"], self.policy.calibration.state()
        try:
            yield
        finally:
            self.model.assign(variables)
            self.policy.calibration.restore(calibration)

    def state(self) -> dict[str, Any]:
        self.prepare_policy()
        return self.schedule.state() | {
            "unreported": self._unreported,
            "variables": self.model.values(self.model.variables),
            **self.acting.state(),
            "calibration": self.policy.calibration.state(),
            "moments": self.moments.state(),
            "rewards": self.buffer.rewards.state(),
            "units": self.units.state(),
            "replay": self.buffer.state() if self._sampler.storage.is_saved else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.schedule.restore(state)
        self._unreported = state["unreported"]
        self.model.restore(state["variables"], self.model.variables)
        self.acting.restore(state)
        self.policy.calibration.restore(state["calibration"])
        self.moments.restore(state["moments"])
        self.buffer.rewards.restore(state["rewards"])
        self.units.restore(state["units"])
        if state["replay"] is None:
            self.schedule.warm_up_again()
        else:
            self.buffer.restore(state["replay"])

    def checked(self, metrics: Metrics, reward_scale: float, offset: float) -> Metrics:
        """An update's metrics, in the environment's units."""
        for name, value in metrics.items():
            if not math.isfinite(value):  # XLA lets NaN through its own checks.
                raise Diverged(self.steps, f"{name} is {value}")
            if name in _IN_REWARD_UNITS:
                metrics[name] = value / reward_scale + offset * name.startswith("q_")
        return metrics

    def _draw(self, updates: int) -> tuple[Sample, Inputs]:
        following = updates * self._pace.gradient_steps, self._learning_rate_at(self.steps)
        self.buffer.rewards.follow(*following)
        sample, units = self.buffer.sample(updates, self.steps), self.units.values()
        self.schedule.updates += updates
        # These count from the next draw, as they must for a rollout inside the graph.
        if self.units.is_look_due:
            self.units.look_at(self.buffer.store)
        self.units.follow(*following)
        return sample, {"batches": sample.batches, "units": units}

    def _finish_learning(self) -> None:
        if self._running:
            self._unreported = self._take_in(self.cycle.finish_learning(), self._running)
            self._running = None

    def _take_in(self, learned: Learned | None, sample: Sample | None) -> Metrics:
        if learned is None or sample is None:
            return {}
        metrics = self.checked(learned.metrics, sample.reward_scale, sample.return_offset)
        if learned.priorities is not None:
            self.buffer.update_priorities(sample, learned.priorities)
        return metrics

    def _recent_spreads(self, count: int) -> Arrays:
        self.cycle.wait()
        return self.policy.chosen_spreads(self.buffer.recent_observations(count, _RECENT_STEPS))
