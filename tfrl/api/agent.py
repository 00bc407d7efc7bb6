"""The agent for your own loop: a robot, a game server, anything but a Gymnasium environment."""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any, Unpack

import numpy as np
from gymnasium import Space

from tfrl.api.introspection import listing_keywords
from tfrl.api.keywords import Keywords
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.common.terminal import say, silence
from tfrl.config.values import parse_count
from tfrl.envs.validation import checked_reward
from tfrl.spaces import masks
from tfrl.spaces.actions import from_outputs
from tfrl.spaces.interface import NEXT_STATE, STATE
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK
from tfrl.storage import atomic, checkpoints, exports
from tfrl.storage.folder import CHECKPOINTS, RunFolder
from tfrl.training.callbacks.curves import Curves
from tfrl.training.callbacks.delivery import calibrate
from tfrl.training.config import Config
from tfrl.training.own_loop import OwnLoop, as_one_stream
from tfrl.training.plan import Plan
from tfrl.training.resolve import plan_own_loop, with_its_dataset
from tfrl.training.startup import open_logs, start_agent
from tfrl.training.stored_plans import plan_stored_agent
from tfrl.training.trainer import Trainer

PathLike = str | os.PathLike[str]


class Agent:
    """Learns from one stream of experience. Takes any setting as a keyword.

    `steps` only sets the length of the schedules; the agent goes on learning after it.
    """

    _trainer: Trainer
    _loop: OwnLoop | None = None  # None for the agent of a run, which the run feeds.
    _policy_state: np.ndarray  # What `act(explore=False)` carries.

    @listing_keywords
    def __init__(
        self,
        agent: str,
        observation_space: Space,
        action_space: Space,
        *,
        logdir: PathLike | None = None,
        config: str | Path | None = None,
        progress: bool = True,
        **settings: Unpack[Keywords],
    ) -> None:
        """With a `logdir` it writes TensorBoard's curves and episodes.csv."""
        plan = plan_own_loop({"agent": agent, **settings}, config, observation_space, action_space)
        _refuse_a_search(plan)
        self._begin(plan, logdir, None, progress)

    @classmethod
    def restore(
        cls,
        path: PathLike,
        *,
        logdir: PathLike | None = None,
        progress: bool = True,
        **settings: Unpack[Keywords],
    ) -> "Agent":
        """The agent that `save` wrote, exactly. Pass `torso` again if it was a closure.

        Given the `logdir` that the saved agent had, its logs go on from the save. `path` may also
        be a run's folder, which stays as it is: the agent goes on from its newest checkpoint.
        """
        folder = Path(path).expanduser()
        atomic.finish(folder)
        if (folder / checkpoints.STATE_FILE).is_file():
            state = checkpoints.read_what_is_sound(folder)
        elif (of_a_run := checkpoints.Checkpoints(folder / CHECKPOINTS)).paths():
            state = of_a_run.newest_whole()
        else:
            raise UsageError(
                f"{folder} holds no saved agent and no checkpoint. Give a run's folder, or the "
                "path that save() was given."
            )
        state = state if "stream" in state else as_one_stream(state)
        agent = cls.__new__(cls)
        plan = plan_stored_agent(state["plan"], folder, **settings)
        had_no_env = state["plan"]["record"]["env"] is None
        plan = with_its_dataset(
            plan, settings, had_no_env and "env" not in plan.agent.sampler.sources
        )
        agent._begin(plan, logdir, state, progress)
        return agent

    @classmethod
    def _of_a_run(cls, trainer: Trainer) -> "Agent":
        agent = cls.__new__(cls)
        agent._trainer, agent._interface = trainer, trainer.plan.interface
        agent.reset()
        return agent

    @property
    def config(self) -> Config:
        return self._trainer.plan.config

    @property
    def steps(self) -> int:
        """Transitions observed so far."""
        return self._trainer.agent.steps

    @property
    def models(self) -> dict[str, Any]:
        """The live Keras models, by name. They take observations that are already encoded."""
        return self._trainer.agent.model.keras_models()

    def act(self, observation: Any, explore: bool | None = None, mask: Any = None) -> Any:
        """An action from the action space. With `explore=False` it is the export's.

        It explores by default, except in a callback, where that would disturb the run.
        With `action_mask=True` it needs `mask`, unless the observation has that key.
        """
        leaves = self._read(observation, "observation")
        leaves |= self._read_mask(observation, mask, "mask")
        try:
            leaves = masks.with_the_rows(self._interface.actions, leaves)
        except BadValue as error:
            raise UsageError(f"At step {self.steps}, {error}.") from None
        if explore or (explore is None and self._loop):
            return self._interface.actions.to_env(self._own_loop("explore").act(leaves))[0]
        self._trainer.agent.cycle.wait()
        policy = self._trainer.agent.policy
        outputs = policy.predict(policy.interface.as_inputs(leaves | {STATE: self._policy_state}))
        self._policy_state = outputs.get(NEXT_STATE, self._policy_state)
        return from_outputs(self._interface.actions, outputs, 0)

    def reset(self) -> None:
        """Makes `act(explore=False)` forget the episode, as `observe` does at an episode's end."""
        self._policy_state = np.zeros((1, self._trainer.agent.policy.interface.state_size))

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        learn: bool = True,
        next_mask: Any = None,
    ) -> dict[str, float]:
        """Stores a transition, runs the updates that are due, and returns their metrics."""
        loop, trainer = self._own_loop("observe"), self._trainer
        before = self._read(observation, "observation")
        is_missing = terminated and next_observation is None
        after = dict(before) if is_missing else self._read(next_observation, "next_observation")
        if self._interface.is_masked:
            # No loss reads the mask after a termination.
            after[MASK] = masks.allowing_all(self._interface.actions)[None]
        if not terminated:
            after |= self._read_mask(next_observation, next_mask, "next_mask")
        try:
            taken, reward = self._interface.actions.from_env(action)[None], checked_reward(reward)
        except BadValue as error:
            raise UsageError(f"At step {self.steps}, {error}. Nothing was stored.") from None
        trainer.store(loop.move(before, taken, reward, after, bool(terminated), bool(truncated)))
        if terminated or truncated:
            self.reset()
        if not learn:
            trainer.agent.schedule.skip_due_updates()
        cycles = trainer.learn(loop.cycles_due())
        trainer.end_step()
        return _mean_metrics(cycles, [1] * len(cycles))

    def learn(self, updates: int = 1) -> dict[str, float]:
        """Runs gradient updates now, and returns their mean metrics; none if replay is empty."""
        if (updates := parse_count("updates", updates)) < 0:
            raise UsageError(f"updates must be 0 or more, not {updates}.")
        self._own_loop("learn")
        trainer = self._trainer
        per_call = trainer.plan.agent.sampler.pace.updates_per_cycle
        if not trainer.agent.can_learn:
            return {}
        # Calls of two sizes only, since each size is compiled.
        sizes = [per_call] * (updates // per_call) + [1] * (updates % per_call)
        return _mean_metrics([trainer.learn(1, size)[0] for size in sizes], sizes)

    def save(self, path: PathLike) -> None:
        """Writes everything, replay included, to a folder; an earlier save there is replaced."""
        folder = Path(path).expanduser().resolve()
        checkpoints.write(folder, self._trainer.state())

    def export(self, path: PathLike) -> None:
        """Writes the policy as a SavedModel, for `tfrl.load` or TensorFlow Serving."""
        folder, trainer = Path(path).expanduser().resolve(), self._trainer
        atomic.refuse_unless_own(folder, exports.own_files, "a tfrl export")
        trainer.agent.prepare_policy()
        if self._loop:  # A run calibrates its own last policy, on new episodes.
            calibrate(trainer)
        exports.write_saved_model(
            trainer.agent.policy, folder, trainer.plan.record() | {"step": self.steps}
        )

    def _begin(
        self, plan: Plan, logdir: PathLike | None, state: dict[str, Any] | None, progress: bool
    ) -> None:
        self._interface = plan.interface
        folder = RunFolder(Path(logdir).expanduser()) if logdir else None
        own_logs = state["logs"]["events"] if state else ()
        continues_logs = folder is not None and any((folder.path / x).exists() for x in own_logs)
        if folder and not continues_logs:
            folder.refuse_unless_free()
        plan, agent = start_agent(plan, state)
        logs = open_logs(
            plan, agent.steps, folder, state["logs"] if state and continues_logs else None
        )
        weakref.finalize(self, logs.close)
        tell = say if progress else silence
        self._loop = OwnLoop(agent, plan, logs, state["stream"] if state else {})
        self._trainer = Trainer(plan, agent, logs, self._loop, [Curves(tell)])
        self.reset()
        tell("\n".join(plan.describe()))

    def _own_loop(self, verb: str) -> OwnLoop:
        if self._loop is None:
            raise UsageError(
                f"A callback cannot make the run's agent {verb}. For an agent of your own, use "
                "progress.agent.save(path) and Agent.restore(path)."
            )
        if verb != "explore":
            _refuse_a_search(self._trainer.plan)
        return self._loop

    def _read(self, observation: Any, argument: str) -> Arrays:
        return self._as_a_batch(self._interface.observations.read, observation, argument)

    def _read_mask(self, observation: Any, mask: Any, argument: str) -> Arrays:
        if mask is None and self._interface.is_masked:
            mask = masks.in_observation(observation)
        return self._as_a_batch(self._interface.read_mask, mask, argument)

    def _as_a_batch(self, read: Callable[[Any], Arrays], value: Any, argument: str) -> Arrays:
        try:
            return arrays.each(lambda x: x[None], read(value))
        except BadValue as error:
            where = f"At step {self.steps}, in the argument {argument}"
            raise UsageError(f"{where}: {error}.") from None


def _refuse_a_search(plan: Plan) -> None:
    if plan.agent.sampler.pace.plays_whole_episodes:
        raise UsageError(
            f"{plan.config.agent} has many policies play the same episodes, so it cannot learn in "
            f"your own loop. Use fit('{plan.config.agent}', env), or another agent."
        )


def _mean_metrics(cycles: list[dict[str, float]], sizes: list[int]) -> dict[str, float]:
    means: dict[str, float] = {}
    total = sum(sizes)
    for metrics, size in zip(cycles, sizes, strict=True):
        for name, value in metrics.items():
            means[name] = means.get(name, 0.0) + value * size / total
    return means
