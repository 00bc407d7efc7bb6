"""Follows the one stream of experience in a user's own loop, whose calls may come in any order."""

from typing import Any

import numpy as np

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.envs.vector import Step
from tfrl.spaces.masks import MASK, allowing_all
from tfrl.training.trainer import Trainer

_THE_STREAM = np.array([True])
_NEW_STREAM: dict[str, Any] = {
    "observation": None,  # The latest next observation.
    "return": 0.0,
    "length": 0,
    "unobserved_actions": 0,
    "noise_restarted": False,
    "choice": None,  # What the latest `act` saw and chose.
}


class OwnLoop:
    """Observations and actions are batches of one."""

    def __init__(self, trainer: Trainer, state: dict[str, Any] | None) -> None:
        self._trainer, self._agent = trainer, trainer.agent
        self._interface = trainer.plan.interface
        self.state = _NEW_STREAM | (state or {})

    def act(self, observation: Arrays) -> np.ndarray:
        # With an action still to be observed, a caller is acting ahead, and no break shows yet.
        if not self.state["unobserved_actions"] and self._breaks_off(observation):
            self._start_afresh()
        action = self._agent.act(observation)
        self.state["unobserved_actions"] += 1
        self.state["choice"] = {"observation": observation, "action": action}
        return action

    def observe(
        self,
        before: Arrays,
        action: np.ndarray,
        reward: float,
        after: Arrays,
        terminated: bool,
        truncated: bool,
    ) -> None:
        if self._breaks_off(before):
            self._start_afresh()
            self._agent.break_episodes(_THE_STREAM)
            self._trainer.logs.episodes(self._agent.steps, [self._finished_episode()])
        before, action = self._as_chosen(before, action)
        state, ended = self.state, terminated or truncated
        state |= {"observation": after, "noise_restarted": False, "choice": None}
        state["return"] += reward
        state["length"] += 1
        state["unobserved_actions"] = max(0, state["unobserved_actions"] - 1)
        episodes = [self._finished_episode()] if ended else []
        flags = np.array([terminated]), np.array([ended])
        self._trainer.observe(
            before, action, Step(after, np.array([reward]), *flags, after, episodes)
        )

    def _as_chosen(self, observation: Arrays, action: np.ndarray) -> tuple[Arrays, np.ndarray]:
        """Adds what only `act` knew: the mask, and an action before it was clipped or rounded."""
        choice, actions = self.state["choice"], self._interface.actions
        if choice and arrays.equal(observation, choice["observation"]):
            is_as_chosen = np.array_equal(
                actions.from_env(actions.to_env(choice["action"])[0]), action[0]
            )
            is_exact = is_as_chosen and self._trainer.experience.is_on_policy
            return choice["observation"], choice["action"] if is_exact else action
        if self._interface.is_masked:
            every = {MASK: allowing_all(actions)[None]}
            observation = self.state["observation"] if self.state["length"] else observation | every
        if self._agent.model.memory_width:
            self._agent.act(observation)  # For the memory after it.
        return observation, action

    def _breaks_off(self, observation: Arrays) -> bool:
        """Whether a new episode has begun with no flag to say so."""
        leaves = {name: values for name, values in observation.items() if name != MASK}
        return self.state["length"] > 0 and not arrays.equal(leaves, self.state["observation"])

    def _start_afresh(self) -> None:
        if not self.state["noise_restarted"]:
            self.state["noise_restarted"] = True
            self._agent.acting.end_episodes(_THE_STREAM)

    def _finished_episode(self) -> dict[str, float]:
        episode = {name: self.state[name] for name in ("return", "length")}
        self.state |= {name: _NEW_STREAM[name] for name in episode}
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
