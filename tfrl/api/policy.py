"""A trained policy, loaded from its export."""

import collections
import contextlib
import dataclasses
import json
import os
from collections.abc import Callable, Mapping, Sized
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tfrl.backend.devices import open_device
from tfrl.calibration.monitor import Monitor, first_alarms
from tfrl.calibration.transitions import MONITOR, Step, Transitions
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.common.importing import check_recorded
from tfrl.config.values import parse_mapping
from tfrl.datasets.recording import Recording
from tfrl.envs import wrappers as wrapping
from tfrl.envs.factory import EnvFactory, EnvLike, find_env, find_env_like
from tfrl.envs.probe import probe_for_a_policy
from tfrl.evaluation.episodes import (
    Baseline,
    EvaluationProtocol,
    Evaluator,
    Move,
    Predictor,
    find_baseline,
)
from tfrl.evaluation.scores import Evaluation
from tfrl.spaces import masks
from tfrl.spaces.actions import from_outputs
from tfrl.spaces.interface import NEXT_STATE, SIGNATURE, STATE, Interface
from tfrl.spaces.leaves import BadValue
from tfrl.storage import exports, portable
from tfrl.storage.portable import Signatures
from tfrl.training.config import SCHEMA


class Policy:
    """Deterministic and frozen. Get one from `tfrl.load` or `Run.policy`."""

    def __init__(
        self, signatures: Signatures, record: Mapping[str, Any], folder: Path | None = None
    ) -> None:
        self._folder = folder
        self._signatures, self._function, self._record = signatures, signatures[SIGNATURE], record
        self._interface = Interface.from_record(dict(record))
        self._is_masked = self._interface.is_masked
        self.reset()
        self.observation_space = self._interface.observations.space
        self.action_space = self._interface.actions.space

    @property
    def calibration(self) -> dict[str, Any]:
        """What is known of its `intervals` and its `monitor`, where it has them."""
        return {name: self._record[name] for name in ("intervals", MONITOR) if name in self._record}

    def monitor(self) -> Monitor:
        """A new monitor, which follows one episode at a time."""
        if MONITOR not in self._signatures:
            raise UsageError(
                "This export has no monitor. Train with monitor=True, and load the export from the "
                "run's end."
            )
        return Monitor(self._signatures[MONITOR], self._transitions())

    def reset(self) -> None:
        """Starts an episode. A policy with `history` or `recurrent` forgets the last one."""
        self._state = self._states(None, 1)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action for one observation, ready for `env.step`.

        A policy that was trained with `action_mask` needs `mask`, unless the observation has it.
        One with a memory carries it from call to call, until `reset`.
        """
        try:
            inputs = self._interface.observations.inputs([observation])
            mask = masks.in_observation(observation) if mask is None and self._is_masked else mask
            inputs |= self._masks(None if mask is None else [mask], 1)
        except BadValue as error:
            raise UsageError(f"act takes one observation, but {error}.") from None
        outputs = self._function(inputs | self._state)
        if self._state:
            self._state = {STATE: outputs[NEXT_STATE]}
        return from_outputs(self._interface.actions, outputs, 0)

    def predict(self, batch: Any, mask: Any = None, state: Any = None) -> dict[str, np.ndarray]:
        """Every output, for a list of observations or one whose arrays lead with a batch axis.

        `mask` and `state` have a row for each observation. `state` is the last call's
        `next_state`, or None at the start of episodes.
        """
        observations, is_list = self._interface.observations, isinstance(batch, list) and batch
        try:
            inputs = observations.inputs(batch) if is_list else observations.batch_inputs(batch)
            if mask is None and self._is_masked:
                mask = (
                    list(map(masks.in_observation, batch))
                    if is_list
                    else masks.in_observation(batch)
                )
            rows = len(next(iter(inputs.values())))
            inputs |= self._masks(mask, rows) | self._states(state, rows)
        except BadValue as error:
            raise UsageError(f"predict takes a batch of observations, but {error}.") from None
        return self._function(inputs)

    def evaluate(
        self,
        env: EnvLike | None = None,
        episodes: int = 10,
        *,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        on_frame: Callable[[np.ndarray, float], None] | None = None,
        baseline: Baseline = "none",
        wrappers: Any = None,
        record: str | os.PathLike[str] | None = None,
    ) -> Evaluation:
        """Plays whole episodes, by default in the environment that the run evaluated in.

        `on_frame(frame, frames_per_second)` receives every rendered RGB frame. `baseline`
        plays the same episodes: "random", or a function from an observation to an action.
        `wrappers` replace those that the run recorded. `record` names a new CSV file for the
        policy's steps, which `dataset` can read.
        """
        episodes, seed = SCHEMA.parse("eval_episodes", episodes), SCHEMA.parse("seed", seed)
        rival = find_baseline(
            baseline if callable(baseline) else SCHEMA.parse("baseline", baseline)
        )
        protocol = EvaluationProtocol(**self._record["evaluation"])
        if max_episode_steps is not None:
            cap = SCHEMA.parse("eval_max_episode_steps", max_episode_steps)
            protocol = dataclasses.replace(protocol, max_episode_steps=cap)
        factory = self._factory(env, parse_mapping("env_kwargs", env_kwargs or {}), wrappers)
        recording = Recording(Path(record).expanduser(), self._interface) if record else None
        played: dict[int, list[Step]] = collections.defaultdict(list)

        def on_step(move: Move) -> None:
            if recording:
                recording.add(*move[:5])
            if MONITOR in self._signatures:
                played[move.episode].append(Step.of(move))

        with (
            probe_for_a_policy(factory, self._interface, draws=on_frame is not None) as probed,
            contextlib.closing(Evaluator(probed, protocol, on_frame)) as evaluator,
        ):
            result = evaluator.run(
                Predictor(self._interface, self._function), episodes, seed, on_step
            )
            if recording:
                recording.save()
            returns = evaluator.baseline_returns(rival, episodes, seed) if rival else []
        return dataclasses.replace(
            result, baseline_returns=returns, alarm_steps=self._alarms(played)
        )

    def _alarms(self, played: Mapping[int, list[Step]]) -> list[int | None] | None:
        if MONITOR not in self._signatures:
            return None
        episodes = [played[index] for index in sorted(played)]
        return first_alarms(self._signatures[MONITOR], self._transitions(), episodes)

    def _transitions(self) -> Transitions:
        return Transitions(self._interface, self._record[MONITOR]["evidence_size"])

    def _masks(self, given: Any, rows: int) -> Arrays:
        if given is None and not self._is_masked:
            return {}
        if given is None or not isinstance(given, Sized) or len(given) != rows:
            raise BadValue("it needs one action mask for each observation, as mask=")
        return arrays.stack([self._interface.read_mask(one) for one in cast(Any, given)])

    def _states(self, given: Any, rows: int) -> Arrays:
        if not (size := self._interface.state_size):
            if given is not None:
                raise BadValue("this policy has no state")
            return {}
        leaf = self._interface.inputs[-1]
        state = np.zeros((rows, size)) if given is None else leaf.pick(given, batched=True)
        if len(state) != rows:
            raise BadValue(f"state has {len(state)} rows, not {rows}")
        return {STATE: leaf.cast(state, np.float32)}

    def _factory(self, env: EnvLike | None, kwargs: dict[str, Any], wrappers: Any) -> EnvFactory:
        recorded = self._record["env"]
        if recorded is None:
            if env is None:
                raise UsageError("This policy was trained without an environment. Name one.")
            return find_env(env, kwargs, wrappers or ())
        if wrappers is None:
            wrappers = wrapping.recorded(recorded.get("wrappers", ()))
            for name in (x if isinstance(x, str) else next(iter(x)) for x in wrappers):
                check_recorded(name, "wrappers", json.dumps(wrappers), self._folder, gym.Wrapper)
        if env is None:
            check_recorded(recorded["id"], "env", recorded["id"], self._folder, gym.Env)
            factory = find_env(recorded["id"], None, wrappers, **recorded["preprocessing"])
        else:
            factory = find_env_like(env, recorded["preprocessing"], wrappers)
        is_the_same = factory.name == recorded["id"] and not factory.is_instance
        inherited = recorded["kwargs"] if is_the_same else {}
        return dataclasses.replace(factory, kwargs=inherited | kwargs)


def load(model: str | os.PathLike[str], device: str = "auto") -> Policy:
    """Loads a run's latest export, the highest of a folder of versions, or one export.

    `device` is "cpu", "gpu", or "auto" for a GPU if there is one. An .onnx or .tflite file runs
    on the CPU, and without TensorFlow.
    """
    path, device = Path(model).expanduser(), SCHEMA.parse("device", device)
    if path.is_file():
        if device == "gpu":
            raise UsageError(f"{path} runs on the CPU. For a GPU, load the SavedModel.")
        return Policy(*portable.load(path))
    found = exports.find_model(path)
    record, opened = exports.read_record(found), open_device(device)
    from tfrl.backend import saved_models

    return Policy(dict(saved_models.load(found, opened)), record, exports.whole_folder(path))
