"""Follows the one stream of experience in a user's own loop, whose calls may come in any order."""

from typing import TYPE_CHECKING, Any

import numpy as np

from tfrl.algorithms.declaration import Acted
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.envs.steps import Step
from tfrl.spaces.masks import MASK, allowing_all
from tfrl.storage.logs import Logs
from tfrl.training.collectors import Collector, Move
from tfrl.training.plan import Plan

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent

_THE_STREAM = np.array([True])
_NEW_STREAM: dict[str, Any] = {
    "observation": None,  # The latest next observation.
    "return": 0.0,
    "length": 0,
    "unobserved_actions": 0,
    "noise_restarted": False,
    "choice": None,  # What the latest `act` saw and chose.
}


class OwnLoop(Collector):
    """Observations and actions are batches of one."""

    def __init__(
        self, agent: "LearningAgent", plan: Plan, logs: Logs, stream: dict[str, Any]
    ) -> None:
        super().__init__(agent)
        self._interface, self._logs = plan.interface, logs
        self._stream = _NEW_STREAM | stream

    def state(self) -> dict[str, Any]:
        return {"stream": self._stream}

    def act(self, observation: Arrays) -> np.ndarray:
        # With an action still to be observed, a caller is acting ahead, and no break shows yet.
        if not self._stream["unobserved_actions"] and self._breaks_off(observation):
            self._start_afresh()
        acted = self._agent.act(observation)
        self._stream["unobserved_actions"] += 1
        self._stream["choice"] = {"observation": observation, **acted._asdict()}
        return acted.action

    def move(
        self,
        before: Arrays,
        action: np.ndarray,
        reward: float,
        after: Arrays,
        terminated: bool,
        truncated: bool,
    ) -> Move:
        if self._breaks_off(before):
            self._start_afresh()
            self._agent.break_episodes(_THE_STREAM)
            self._logs.episodes(self._agent.steps, self._finished_episode())
        before, acted = self._as_chosen(before, action)
        state, ended = self._stream, terminated or truncated
        state |= {"observation": after, "noise_restarted": False, "choice": None}
        state["return"] += reward
        state["length"] += 1
        state["unobserved_actions"] = max(0, state["unobserved_actions"] - 1)
        episodes = self._finished_episode() if ended else {}
        flags = np.array([terminated]), np.array([ended])
        return Move(before, acted, Step(after, np.array([reward]), *flags, after, episodes))

    def _as_chosen(self, observation: Arrays, action: np.ndarray) -> tuple[Arrays, Acted]:
        """Adds what only `act` knew: the mask, memory, extras, and the unclipped action."""
        choice, actions = self._stream["choice"], self._interface.actions
        if choice and arrays.equal(observation, choice["observation"]):
            is_as_chosen = np.array_equal(
                actions.from_env(actions.to_env(choice["action"])[0]), action[0]
            )
            chosen = Acted(choice["action"], choice["memory"], choice["extras"])
            return choice["observation"], chosen if is_as_chosen else Acted(action, chosen.memory)
        if self._interface.is_masked:
            every = {MASK: allowing_all(actions)[None]}
            observation = (
                self._stream["observation"] if self._stream["length"] else observation | every
            )
        memory = self._agent.act(observation).memory if self._agent.model.memory_width else None
        return observation, Acted(action, memory)

    def _breaks_off(self, observation: Arrays) -> bool:
        """Whether a new episode has begun with no flag to say so."""
        leaves = {name: values for name, values in observation.items() if name != MASK}
        return self._stream["length"] > 0 and not arrays.equal(leaves, self._stream["observation"])

    def _start_afresh(self) -> None:
        if not self._stream["noise_restarted"]:
            self._stream["noise_restarted"] = True
            self._agent.acting.end_episodes(_THE_STREAM)

    def _finished_episode(self) -> Arrays:
        episode = {name: np.array([self._stream[name]]) for name in ("return", "length")}
        self._stream |= {name: _NEW_STREAM[name] for name in episode}
        return episode


def as_one_stream(state: dict[str, Any]) -> dict[str, Any]:
    """A run's checkpoint as a saved agent, which has no environments and no episode in progress."""
    agent, settings = state["agent"], state["plan"]["settings"]
    if "rollout_steps" in settings:
        settings["rollout_steps"] *= settings["num_envs"]
        agent["replay"] = None
    settings["num_envs"] = 1
    settings.pop("env", None)
    agent |= {"explorer": None, "carried": None}
    agent["rewards"]["sums"] = 0
    if agent["replay"]:
        agent["replay"]["store"]["open_rows"] = -1
    return state | {"stream": {}, "logs": {"events": {}}}
