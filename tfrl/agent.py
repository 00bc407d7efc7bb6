"""The agent for your own loop: a robot, a game server, anything but a Gymnasium environment."""

import os
import weakref
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import Space

from tfrl.config.settings import Config
from tfrl.config.values import parse, parse_count
from tfrl.envs.actions import actions_for
from tfrl.envs.batch import Step
from tfrl.envs.checked import checked_reward
from tfrl.envs.interface import Interface
from tfrl.envs.observations import BadValue, Observations
from tfrl.errors import UsageError
from tfrl.plan import Plan, plan_own_loop
from tfrl.runs import atomic, checkpoints, models
from tfrl.runs.folder import RunFolder
from tfrl.trainee import Trainee

PathLike = str | os.PathLike[str]


class Agent:
    """Learns from one stream of experience. Takes any setting as a keyword.

    `steps` only sets the length of the schedules; the agent goes on learning after it.
    """

    _trainee: Trainee
    _stream: dict[str, Any]  # The episode in progress.

    def __init__(
        self,
        agent: str,
        observation_space: Space,
        action_space: Space,
        *,
        logdir: PathLike | None = None,
        config: str | Path | None = None,
        **settings: Any,
    ) -> None:
        actions = actions_for(action_space, parse("actions", settings.get("actions")))
        interface = Interface(Observations(observation_space), actions)
        self._begin(plan_own_loop({"agent": agent, **settings}, config, interface), logdir, None)

    @classmethod
    def restore(cls, path: PathLike, *, logdir: PathLike | None = None, **settings: Any) -> "Agent":
        """The agent that `save` wrote, exactly. Pass `torso` again if it was a closure.

        Given the `logdir` that the saved agent had, its logs go on from the save.
        """
        folder = Path(path).expanduser()
        atomic.finish(folder)
        if not (folder / checkpoints.STATE_FILE).is_file():
            raise UsageError(f"{folder} holds no saved agent. Give the path that save() was given.")
        state = checkpoints.read_what_is_sound(folder)
        if "stream" not in state:
            raise UsageError(f"{folder} is a run's checkpoint. Use Agent(..., init_from=path).")
        agent = cls.__new__(cls)
        agent._begin(Plan.from_description(state["plan"], **settings), logdir, state)
        return agent

    @property
    def config(self) -> Config:
        return self._trainee.config

    @property
    def steps(self) -> int:
        """Transitions observed so far."""
        return self._trainee.agent.steps

    def act(self, observation: Any, explore: bool = True) -> Any:
        """An action from the action space. With `explore=False` it is the export's."""
        agent = self._trainee.agent
        packed = self._pack(observation, "observation")
        if not explore:
            inputs = self._interface.observations.unpack(packed)
            return agent.learner.predict(inputs)["action"][0]
        return self._interface.actions.to_env(agent.act(packed))[0]

    def observe(
        self,
        observation: Any,
        action: Any,
        reward: float,
        next_observation: Any,
        terminated: bool,
        truncated: bool = False,
        learn: bool = True,
    ) -> dict[str, float]:
        """Stores a transition, runs the updates that are due, and returns their metrics."""
        before = self._pack(observation, "observation")
        after = self._pack(next_observation, "next_observation")
        try:
            taken, reward = self._interface.actions.from_env(action)[None], checked_reward(reward)
        except BadValue as error:
            raise UsageError(f"At step {self.steps}, {error}. Nothing was stored.") from None
        trainee, stream = self._trainee, self._stream
        if stream["length"] and not np.array_equal(before, stream["observation"]):
            # The stream broke off without a flag, and no n-step sum may span the break.
            trainee.agent.replay.close_episodes(np.array([True]))
        stream["observation"] = after
        stream["return"] += reward
        stream["length"] += 1
        ended, episodes = bool(terminated or truncated), []
        if ended:
            episodes = [{"return": stream["return"], "length": stream["length"]}]
            self._stream = _new_stream()
        flags = np.array([bool(terminated)]), np.array([ended])
        trainee.observe(before, taken, Step(after, np.array([reward]), *flags, after, episodes))
        due = trainee.agent.calls_due() * self.config.updates_per_cycle
        if not learn:
            trainee.agent.forgive_updates()
        return self.learn(due) if learn and due else {}

    def learn(self, updates: int = 1) -> dict[str, float]:
        """Runs gradient updates now, and returns their mean metrics; none if replay is empty."""
        if (updates := parse_count("updates", updates)) < 0:
            raise UsageError(f"updates must be 0 or more, not {updates}.")
        agent, per_call = self._trainee.agent, self.config.updates_per_cycle
        means: dict[str, float] = {}
        # Calls of two sizes only, since each size is compiled.
        sizes = [per_call] * (updates // per_call) + [1] * (updates % per_call)
        for size in sizes if len(agent.replay) else ():
            for name, value in agent.learn(size).items():
                means[name] = means.get(name, 0.0) + value * size / updates
        self._trainee.log_learning(means)
        return means

    def save(self, path: PathLike) -> None:
        """Writes everything, replay included, to a folder; an earlier save there is replaced."""
        folder = Path(path).expanduser().resolve()
        checkpoints.write(folder, self._trainee.state() | {"stream": self._stream})

    def export(self, path: PathLike) -> None:
        """Writes the policy as a SavedModel, for `tfrl.load` or TensorFlow Serving."""
        from tfrl.runs.exporter import write_saved_model

        folder = Path(path).expanduser().resolve()
        atomic.refuse_unless_own(folder, models.own_files, "a tfrl export")
        self._trainee.agent.prepare_to_store()
        record = self._trainee.plan.record() | {"step": self.steps}
        write_saved_model(self._trainee.agent.learner, folder, record)

    def _begin(self, plan: Plan, logdir: PathLike | None, state: dict[str, Any] | None) -> None:
        self._interface = plan.interface
        self._stream = state["stream"] if state else _new_stream()
        path = Path(logdir).expanduser() if logdir else None
        own_logs = state["logs"]["events"] if state else ()
        continues_logs = path is not None and any((path / name).exists() for name in own_logs)
        if path and not continues_logs:
            RunFolder(path).refuse_unless_free()
        self._trainee = Trainee(plan, state)
        if path:
            path.mkdir(parents=True, exist_ok=True)
            RunFolder(path).write_config(self.config)
        self._trainee.open_logs(path, state["logs"] if state and continues_logs else None)
        weakref.finalize(self, self._trainee.logs.close)

    def _pack(self, observation: Any, argument: str) -> np.ndarray:
        try:
            return self._interface.observations.pack(observation)[None]
        except BadValue as error:
            raise UsageError(
                f"At step {self.steps}, in the argument {argument}: {error}."
            ) from None


def _new_stream() -> dict[str, Any]:
    return {"observation": None, "return": 0.0, "length": 0}
