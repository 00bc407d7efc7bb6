"""A trained policy, loaded from its SavedModel."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.backend.devices import open_device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.config.values import parse_mapping
from tfrl.envs import recipes
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import BadValue
from tfrl.storage import exports
from tfrl.training.config import SCHEMA
from tfrl.training.evaluation import Baseline, EvaluationProtocol, Evaluator, find_baseline
from tfrl.training.scores import Evaluation


class Policy:
    """Deterministic and frozen. Get one from `tfrl.load` or `Run.policy`."""

    def __init__(self, function: Callable[[Arrays], Arrays], record: Mapping[str, Any]) -> None:
        self._function, self._record = function, record
        self._interface = Interface.from_record(dict(record))
        self.observation_space = self._interface.observations.space
        self.action_space = self._interface.actions.space

    def act(self, observation: Any) -> Any:
        """The action for one observation, ready for `env.step`."""
        try:
            inputs = self._interface.observations.inputs([observation])
        except BadValue as error:
            raise UsageError(f"act takes one observation, but {error}.") from None
        return self._function(inputs)["action"][0]

    def predict(self, batch: Any) -> dict[str, np.ndarray]:
        """Every output, for a list of observations or one whose arrays lead with a batch axis."""
        observations = self._interface.observations
        try:
            if isinstance(batch, list) and batch:
                return self._function(observations.inputs(batch))
            return self._function(observations.batch_inputs(batch))
        except BadValue as error:
            raise UsageError(f"predict takes a batch of observations, but {error}.") from None

    def evaluate(
        self,
        env: recipes.EnvLike | None = None,
        episodes: int = 10,
        *,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        on_frame: Callable[[np.ndarray, float], None] | None = None,
        baseline: Baseline = "none",
    ) -> Evaluation:
        """Plays whole episodes, by default in the environment that the run evaluated in.

        `on_frame(frame, frames_per_second)` receives every rendered RGB frame. `baseline`
        plays the same episodes: "random", or a function from an observation to an action.
        """
        episodes, seed = SCHEMA.parse("eval_episodes", episodes), SCHEMA.parse("seed", seed)
        rival = find_baseline(
            baseline if callable(baseline) else SCHEMA.parse("baseline", baseline)
        )
        protocol = EvaluationProtocol(**self._record["evaluation"])
        if max_episode_steps is not None:
            cap = SCHEMA.parse("eval_max_episode_steps", max_episode_steps)
            protocol = dataclasses.replace(protocol, max_episode_steps=cap)
        recipe = self._recipe(env, parse_mapping("env_kwargs", env_kwargs or {}))
        with contextlib.closing(
            Evaluator(recipe, self._interface, protocol, on_frame)
        ) as evaluator:
            result = evaluator.run(self._function, episodes, seed)
            returns = evaluator.baseline_returns(rival, episodes, seed) if rival else []
        return dataclasses.replace(result, baseline_returns=returns)

    def _recipe(self, env: recipes.EnvLike | None, kwargs: dict[str, Any]) -> recipes.Recipe:
        recorded = self._record["env"]
        if recorded is None:
            if env is None:
                raise UsageError("This policy was trained in your own loop. Name an environment.")
            return recipes.find(env, kwargs)
        if env is None:
            recipe = recipes.find(recorded["id"], **recorded["preprocessing"])
        else:
            recipe = recipes.find_like(env, recorded["preprocessing"])
        inherited = recorded["kwargs"] if recipe.name == recorded["id"] else {}
        return dataclasses.replace(recipe, kwargs=inherited | kwargs)


def load(model: str | os.PathLike[str], device: str = "auto") -> Policy:
    """Loads a run's latest export, the highest of a folder of versions, or one SavedModel.

    `device` is "cpu", "gpu", or "auto" for a GPU if there is one.
    """
    path = exports.find_model(Path(model).expanduser())
    record = exports.read_record(path)
    opened = open_device(SCHEMA.parse("device", device))
    from tfrl.backend.saved_models import SavedFunction

    return Policy(SavedFunction(path, opened), record)
