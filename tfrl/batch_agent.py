"""An agent for N streams of experience. The run loop and `tfrl.Agent` both drive this one."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.config.settings import Config
from tfrl.envs.batch import Step
from tfrl.envs.interface import Interface
from tfrl.errors import RunError
from tfrl.exploration import Explorer, linear
from tfrl.learner import Learner, Result
from tfrl.moments import Moments
from tfrl.networks.torsos import TorsoFunction
from tfrl.replay import Rows
from tfrl.replay.buffer import Replay

_RECENT_STEPS = 20_000
_IN_REWARD_UNITS = ("q_mean", "q_max", "td_error")


class BatchAgent:
    def __init__(self, config: Config, interface: Interface, torso: TorsoFunction | None) -> None:
        self.config, self.interface = config, interface
        self.learner = Learner(config, interface, torso)
        self.replay = Replay(config, interface)
        self.explorer = Explorer(config, interface.actions)
        self._moments = None
        if config.normalize_observations:
            self._moments = Moments(interface.observations.shape)
        self.steps = 0
        self.updates = 0
        # The replay ratio counts from here, so that a refilled replay owes no updates.
        self._warm_at_step, self._warm_at_update = config.warmup_steps, 0
        self._acts_at_random = config.init_from is None
        # With `overlap`: the updates that may still be running, and the metrics of finished ones.
        self._running: Callable[[], Result] | None = None
        self._unreported: dict[str, float] = {}

    def learn_and_act(self, observations: np.ndarray) -> tuple[np.ndarray, dict[str, float]]:
        """Runs the updates that are due and picks actions, in one call where it can."""
        if self.config.prioritized:  # What is drawn and stored next depends on the new priorities.
            self._settle()
        calls, updates = self.calls_due(), self.config.updates_per_cycle
        if not calls:
            return self.act(observations), {}
        for _ in range(calls - 1):
            self.learn(updates)
        if self.config.overlap:
            return self._act_and_start_learning(observations)
        result = self._start(updates, observations)()
        return self._perturbed(result), result.metrics

    def act(self, observations: np.ndarray) -> np.ndarray:
        if self._acts_at_random and self.steps < self.config.warmup_steps:
            return self.explorer.random_actions()
        return self._perturbed(self._start(0, observations)())

    def learn(self, updates: int) -> dict[str, float]:
        self._settle()
        return self._start(updates, None)().metrics

    def calls_due(self) -> int:
        config = self.config
        earned = math.floor((self.steps - self._warm_at_step) * config.updates_per_step + 1e-9)
        owed = earned - (self.updates - self._warm_at_update)
        return max(owed, 0) // config.updates_per_cycle if len(self.replay) else 0

    def forgive_updates(self) -> None:
        """Counts the replay ratio from here on, for a caller that decides itself when to learn."""
        self._warm_at_step, self._warm_at_update = max(self.steps, self._warm_at_step), self.updates

    def observe(
        self, observations: np.ndarray, actions: np.ndarray, step: Step, actor: int
    ) -> None:
        outcome = step.rewards, step.next_observations, step.terminated, step.ended
        self.replay.add(observations, actions, *outcome, actor)
        self.explorer.end_episodes(step.ended)
        if self._moments:
            self._moments.add(observations)
        self.steps += len(observations)

    def close_episodes(self, envs: np.ndarray) -> None:
        self.replay.close_episodes(envs)
        self.explorer.end_episodes(envs)

    def metrics(self) -> dict[str, float]:
        """What is known without an update: schedules, and uncertainty on recent states."""
        metrics = self.explorer.metrics(self.steps)
        if self.config.prioritized:
            metrics["priority_beta"] = self._beta()
        if (self.config.has_uncertainty or self.config.head == "gaussian") and len(self.replay):
            measured = self.learner.measure(self.replay.recent_observations(32, _RECENT_STEPS))
            metrics |= {name: float(values.mean()) for name, values in measured.items()}
        return metrics

    def prepare_to_store(self) -> None:
        """Refuses poisoned weights, and brings `novelty`'s yardstick up to date."""
        self._settle()
        for name, values in self.learner.state().items():
            if not all(np.isfinite(value).all() for value in values):
                raise self._diverged(f"the {name} weights are no longer finite")
        if self.config.has_uncertainty and len(self.replay):
            count = self.learner.reference_states
            self.learner.calibrate(self.replay.recent_observations(count, _RECENT_STEPS))

    def state(self) -> dict[str, Any]:
        self.prepare_to_store()
        return {
            "steps": self.steps,
            "updates": self.updates,
            "warm_at": [self._warm_at_step, self._warm_at_update],
            "unreported": self._unreported,
            "learner": self.learner.state(),
            "explorer": self.explorer.state(),
            "moments": self._moments and self._moments.state(),
            "replay": self.replay.state() if self.config.save_replay else None,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.steps, self.updates = state["steps"], state["updates"]
        self._warm_at_step, self._warm_at_update = state["warm_at"]
        self._unreported = state["unreported"]
        self.learner.restore(state["learner"])
        self.explorer.restore(state["explorer"])
        if self._moments:
            self._moments.restore(state["moments"])
        if state["replay"] is None:
            self._warm_at_step = self.steps + self.config.warmup_steps
            self._warm_at_update = self.updates
        else:
            self.replay.restore(state["replay"])

    def warm_start(self, state: dict[str, Any]) -> None:
        """Takes another agent's weights, with the normaliser that they were trained behind."""
        self.learner.restore(state["learner"], weights_only=True)
        if self._moments:
            self._moments.restore(state["moments"])

    def _act_and_start_learning(
        self, observations: np.ndarray
    ) -> tuple[np.ndarray, dict[str, float]]:
        """Queues both behind the last cycle's updates, whose metrics it returns."""
        acting = self._start(0, observations)
        learning = self._start(self.config.updates_per_cycle, None)
        self._settle()
        self._running, metrics, self._unreported = learning, self._unreported, {}
        return self._perturbed(acting()), metrics

    def _settle(self) -> None:
        if self._running:
            self._unreported, self._running = self._running().metrics, None

    def _start(self, updates: int, observations: np.ndarray | None) -> Callable[[], Result]:
        batches: Rows = {}
        acting: Rows = {}
        slots = None
        if updates:
            slots, batches = self.replay.sample(updates, self._beta())
            if self.config.bayesian:
                batches["replay_size"] = np.full(updates, len(self.replay), np.float32)
            if self._moments:
                batches["moments"] = np.array([self._moments.mean, self._moments.std], np.float32)
        if observations is not None:
            acting["current"] = observations
            if self.config.exploration == "thompson":
                acting["episode_draws"] = self.explorer.episode_draws
        fetch = self.learner.start(batches, acting)
        self.updates += updates
        return lambda: self._take_in(fetch(), slots)

    def _take_in(self, result: Result, slots: Any) -> Result:
        # XLA lets NaN through its own checks, so the host looks.
        for name, value in result.metrics.items():
            if not math.isfinite(value):
                raise self._diverged(f"{name} is {value}")
            if name in _IN_REWARD_UNITS:
                result.metrics[name] = value / self.config.reward_scale
        if result.priorities is not None:
            self.replay.update_priorities(slots, result.priorities)
        return result

    def _perturbed(self, result: Result) -> np.ndarray:
        assert result.actions is not None
        if not np.isfinite(result.actions).all():
            raise self._diverged("the policy's action is not finite")
        return self.explorer.perturb(result.actions, self.steps)

    def _beta(self) -> float:
        config = self.config
        return linear(config.priority_beta, 1.0, config.priority_beta_steps, self.steps)

    def _diverged(self, symptom: str) -> RunError:
        return RunError(
            f"Learning diverged at step {self.steps} on {self.config.env or 'your environment'}: "
            f"{symptom}. Try a lower learning_rate, a reward_scale, normalize_observations or "
            "clip_gradient_norm."
        )
