"""One Ape-X actor (Horgan et al. 2018): environments, and a copy of the policy to act in them."""

import dataclasses
import traceback
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from tfrl.config.settings import Config
from tfrl.envs.batch import LocalBatch, Step
from tfrl.plan import Plan
from tfrl.seeding import derive_seed
from tfrl.trainee import Trainee

_STEPS_PER_ROLLOUT = 64


class Rollout(NamedTuple):
    moves: list[tuple[np.ndarray, np.ndarray, Step]]  # Observations, actions and what followed.
    fault: tuple[str, str] | None = None  # A message and a traceback.


def actor_config(config: Config, index: int, *lifetime: int) -> Config:
    """`lifetime` tells an actor from those it replaces, whose episodes it must not repeat."""
    position = 2 * index / (config.num_actors - 1) - 1 if config.num_actors > 1 else 0
    boldness = config.exploration_spread**position
    return dataclasses.replace(
        config,
        seed=derive_seed(config.seed, "actor", index, *lifetime),
        epsilon_end=min(1.0, config.epsilon_end * boldness),
        noise_sigma=config.noise_sigma * boldness,
        optimism=config.optimism * boldness,
        num_actors=0,
        replay_capacity=1,
        init_from=None,
        warmup_steps=0 if config.init_from else config.warmup_steps,
        device="cpu",
        threads=1,
        mixed_precision=False,
    )


class Actor:
    def __init__(self, move_in: Callable[[], None], plan: Plan) -> None:
        move_in()
        self._plan = plan
        self._observations: Any = None

    def collect(self, weights: dict[str, list[np.ndarray]], step: int) -> Rollout:
        """`step` is the run's, which the warm-up and the epsilon schedule follow."""
        try:
            if self._observations is None:
                self._begin()
            self._agent.learner.assign(weights)
            self._agent.steps = step
            count = -(-_STEPS_PER_ROLLOUT // self._plan.config.num_envs)
            return Rollout([self._move() for _ in range(count)])
        except Exception as error:
            return Rollout([], (str(error), "\n" + traceback.format_exc()))

    def _begin(self) -> None:
        self._envs = LocalBatch(self._plan.batch, range(self._plan.config.num_envs))
        self._agent = Trainee(self._plan).agent
        self._observations = self._envs.reset()

    def _move(self) -> tuple[np.ndarray, np.ndarray, Step]:
        observations, actions = self._observations, self._agent.act(self._observations)
        step = self._envs.step(actions)
        self._agent.explorer.end_episodes(step.ended)
        self._observations = step.observations
        return observations, actions, step
