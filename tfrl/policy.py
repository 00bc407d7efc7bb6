"""A trained policy, loaded from its SavedModel."""

import contextlib
import dataclasses
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.config.values import parse, parse_mapping
from tfrl.envs import recipes
from tfrl.envs.interface import Interface
from tfrl.envs.observations import BadValue
from tfrl.errors import UsageError
from tfrl.evaluation import Arrays, Evaluation, Evaluator, Protocol
from tfrl.runs import models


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
    ) -> Evaluation:
        """Plays whole episodes, by default in the environment that the run evaluated in.

        `on_frame(frame, frames_per_second)` receives every rendered RGB frame.
        """
        episodes, seed = parse("eval_episodes", episodes), parse("seed", seed)
        protocol = Protocol(**self._record["evaluation"])
        if max_episode_steps is not None:
            cap = parse("eval_max_episode_steps", max_episode_steps)
            protocol = dataclasses.replace(protocol, max_episode_steps=cap)
        recipe = self._recipe(env, parse_mapping("env_kwargs", env_kwargs or {}))
        with contextlib.closing(
            Evaluator(recipe, self._interface, protocol, on_frame)
        ) as evaluator:
            return evaluator.run(self._function, episodes, seed)

    def _recipe(self, env: recipes.EnvLike | None, kwargs: dict[str, Any]) -> recipes.Recipe:
        recorded = self._record["env"]
        if recorded is None:
            if env is None:
                raise UsageError("This policy was trained in your own loop. Name an environment.")
            return recipes.find(env, kwargs)
        preprocessing = dict(recorded["preprocessing"])
        if env is not None and recipes.names_sticky_actions(env):
            del preprocessing["sticky_actions"]
        recipe = recipes.find(recorded["id"] if env is None else env, **preprocessing)
        inherited = recorded["kwargs"] if recipe.name == recorded["id"] else {}
        return dataclasses.replace(recipe, kwargs=inherited | kwargs)


def load(model: str | os.PathLike[str]) -> Policy:
    """Loads a run's latest export, the highest of a folder of versions, or one SavedModel."""
    path = models.find_model(Path(model).expanduser())
    record = models.read_record(path)
    return Policy(SavedFunction(path), record)


class SavedFunction:
    """A SavedModel's signature, on NumPy arrays."""

    def __init__(self, path: Path) -> None:
        from tfrl.backend import tf
        from tfrl.calls import ArrayFunction

        try:
            with _without_wildcards(path) as plain:
                self._model = tf.saved_model.load(plain)  # Owns the signature's variables.
            self._call = ArrayFunction(self._model.signatures["serving_default"])
        except Exception as error:  # TensorFlow raises a dozen types for a damaged file.
            cause = (str(error).strip().splitlines() or [type(error).__name__])[0]
            raise UsageError(
                f"{path} is damaged ({cause}). Write it again with tfrl.export."
            ) from None

    def __call__(self, inputs: Arrays) -> Arrays:
        return self._call(inputs)


@contextlib.contextmanager
def _without_wildcards(model: Path) -> Iterator[str]:
    """TensorFlow takes the path of a model's variables for a glob pattern."""
    if not set("*?[") & set(str(model)):
        yield str(model)
        return
    with tempfile.TemporaryDirectory() as scratch:
        yield shutil.copytree(model, os.path.join(scratch, "model"))
