"""The training loop: act, step, store, learn, and tell the callbacks."""

import contextlib
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from tfrl.algorithms.declaration import Acted
from tfrl.common.arrays import Arrays
from tfrl.envs.probe import LONGEST_EPISODE
from tfrl.evaluation.players import Predictor
from tfrl.storage.csv_logs import Row
from tfrl.storage.logs import Logs
from tfrl.training.collectors import Collector, Move
from tfrl.training.plan import Plan
from tfrl.training.signals import StopSignals

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent


class Callback:
    """Does one job beside the loop. At each hook, a trainer's callbacks are called in order."""

    @property
    def steps(self) -> int:
        """Of the simulator, played for this job."""
        return 0

    def on_start(self, trainer: "Trainer") -> None:
        """Before the first step."""

    def on_step(self, trainer: "Trainer") -> None:
        """After a step of all environments, and its updates."""

    def on_stop(self, trainer: "Trainer") -> None:
        """After the last step. A resumed run goes on from the state that this leaves."""

    def on_end(self, trainer: "Trainer") -> None:
        """For what only a run that ends here does, and a resumed run must not remember."""

    def on_error(self, trainer: "Trainer", error: BaseException) -> None:
        """In place of the hooks that are left."""

    def state(self) -> dict[str, Any]:
        """Its entries in a checkpoint."""
        return {}


class CallbackError(Exception):
    """Carries what a user's callback raised, so that it is not taken for a fault of the run."""


class Trainer:
    def __init__(
        self,
        plan: Plan,
        agent: "LearningAgent",
        logs: Logs,
        collector: Collector,
        callbacks: Sequence[Callback],
        signals: StopSignals | None = None,
    ) -> None:
        self.plan, self.agent, self.logs, self.collector = plan, agent, logs, collector
        self.callbacks, self._signals = callbacks, signals or StopSignals()
        self._updates_per_cycle = plan.agent.sampler.pace.updates_per_cycle
        self._stop_reason: str | None = None
        self._give_up_at = math.inf
        self.previous_step = agent.steps
        self.move: Move | None = None  # If this step stored one.
        self.episodes: Arrays = {}  # Those that this step ended, as the columns of episodes.csv.
        self.evaluation: Row | None = None  # If one ran at this step.
        self.metrics: dict[str, float] = {}  # Of the latest updates.

    def train(self) -> None:
        try:
            self._tell("on_start")
            while not self.is_stopping:
                move = self.collector.next_move(self.act)  # Acts, and steps the environments.
                if move:
                    self.store(move)
                self.learn(self.collector.cycles_due())
                if move and move.step.fault:
                    raise move.step.fault
                self.end_step()
            self._tell("on_stop")
            self._tell("on_end")
        except BaseException as error:
            with contextlib.ExitStack() as hooks:  # Each is called, even if an earlier one raises.
                for callback in reversed(self.callbacks):
                    hooks.callback(callback.on_error, self, error)
            raise

    def act(self, observations: Arrays) -> Acted:
        """Runs the updates that are due in the same compiled call."""
        acted, metrics = self.agent.learn_and_act(observations)
        self._note(metrics)
        return acted

    def store(self, move: Move) -> None:
        self.agent.observe(*move)
        actions, stepped = move.acted.action, move.step.stepped
        self.logs.actions(actions if stepped is None else actions[stepped])
        self.move, self.episodes = move, self.logs.episodes(self.step, move.step.episodes)

    def learn(self, cycles: int, updates: int | None = None) -> list[dict[str, float]]:
        """Returns the metrics of each cycle, which has `updates` if that is given."""
        size = updates or self._updates_per_cycle
        metrics = [self._note(self.collector.learn(size)) for _ in range(cycles)]
        if self.collector.digest:
            self.episodes = self.collector.digest.episodes
        return metrics

    def end_step(self) -> None:
        for callback in self.callbacks:
            callback.on_step(self)
        self.previous_step, self.move, self.episodes, self.evaluation = self.step, None, {}, None

    @property
    def step(self) -> int:
        return self.agent.steps

    @property
    def simulator_steps(self) -> int:
        """Since the run's first start, apart from the plan's probes."""
        own = self.step * ("env" in self.plan.agent.sampler.sources)
        return own + sum(callback.steps for callback in self.callbacks)

    def stop(self, reason: str) -> None:
        """Asks the loop to end. The first reason stands."""
        if self._stop_reason is None:
            longest = self.plan.config.eval_max_episode_steps or LONGEST_EPISODE
            self._stop_reason, self._give_up_at = reason, self.step + longest

    @property
    def stop_reason(self) -> str | None:
        return self._stop_reason or ("signal" if self.is_interrupted else None)

    @property
    def is_interrupted(self) -> bool:
        """A signal leaves time to keep the work, and none to play episodes."""
        return self._signals.received is not None

    @property
    def is_stopping(self) -> bool:
        """An environment that may not be reset in mid-episode plays on, unless it never ends."""
        if self._stop_reason is None or self.is_interrupted:
            return self.is_interrupted
        return not self.collector.steps_into_episode or self.step >= self._give_up_at

    def frozen_policy(self) -> Predictor:
        """The policy as it would be exported now, with the environment free for it to play in."""
        self.agent.prepare_policy()
        self.collector.free_the_environment()
        return Predictor(self.agent.policy.interface, self.agent.policy.predict)

    def state(self) -> dict[str, Any]:
        state = {"plan": self.plan.description(), "agent": self.agent.state()}
        state |= {"logs": self.logs.state(), **self.collector.state()}
        for callback in self.callbacks:
            state |= callback.state()
        return state

    def _note(self, metrics: dict[str, float]) -> dict[str, float]:
        if metrics:
            self.metrics = metrics
            self.logs.learning(metrics)
        return metrics

    def _tell(self, hook: str) -> None:
        for callback in self.callbacks:
            getattr(callback, hook)(self)
