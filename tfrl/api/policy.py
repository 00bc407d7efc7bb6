"""A trained policy, loaded from its export."""

import collections
import contextlib
import dataclasses
import json
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence, Sized
from pathlib import Path
from typing import Any, cast

import gymnasium as gym
import numpy as np

from tfrl.api.explanation import Explanation
from tfrl.api.export_spec import ExportSpec, check_outputs, rows_in
from tfrl.calibration.monitor import MONITOR, Monitor, first_alarms
from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.common.importing import check_recorded
from tfrl.config.values import parse_mapping, positive_count
from tfrl.datasets.dataset import Wanted
from tfrl.datasets.reading import is_frame, read_dataset
from tfrl.datasets.recording import Recording
from tfrl.envs import wrappers as wrapping
from tfrl.envs.factory import EnvFactory, EnvLike, find_env, find_env_like
from tfrl.envs.games import Lineup
from tfrl.envs.probe import probe_for_a_policy
from tfrl.envs.steps import Move
from tfrl.evaluation import explanations
from tfrl.evaluation.baselines import check_spaces, find_baselines, play_baselines
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import EvaluationProtocol, Evaluator, Scorecard, free_seconds
from tfrl.evaluation.estimates import Estimate, Estimator
from tfrl.evaluation.opponents import for_scoring, seated
from tfrl.evaluation.players import PolicyPlayer, Predictor
from tfrl.evaluation.scores import Evaluation
from tfrl.evaluation.trees import inputs_of
from tfrl.spaces import masks
from tfrl.spaces.interface import NEXT_STATE, SIGNATURE, STATE, Spaces
from tfrl.spaces.leaves import BadValue, zeros
from tfrl.storage import exports, portable
from tfrl.storage.portable import Signatures
from tfrl.training.config import SCHEMA

_MOST_LEAVES = 64  # Python allows 100 levels of indentation.


class Policy:
    """Deterministic and frozen. Get one from `tfrl.load` or `Run.policy`."""

    def __init__(
        self, signatures: Signatures, record: Mapping[str, Any], path: Path | None = None
    ) -> None:
        self._signatures, self._record, self._path = signatures, record, path
        self._folder = exports.whole_folder(path) if path and path.is_dir() else None
        self._spec = ExportSpec(record)
        self._interface = self._spec.interface
        self._predictor = Predictor(self._interface, signatures[SIGNATURE])
        self.observation_space = self._interface.observations.space
        self.action_space = self._interface.actions.space
        self.reset()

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
        spec = self._spec
        return Monitor(self._signatures[MONITOR], spec.of_step, spec.transitions.evidence.size)

    def reset(self) -> None:
        """Starts an episode. A policy with `history` or `recurrent` forgets the last one."""
        self._state = self._states(None, 1)

    def act(self, observation: Any, mask: Any = None) -> Any:
        """The action for one observation, ready for `env.step`.

        A policy that was trained with `action_mask` needs `mask`, unless the observation has it.
        One with a memory carries it from call to call, until `reset`.
        """
        if mask is None and self._interface.is_masked:
            mask = masks.in_observation(observation)
        try:
            inputs = self._spec.of_observation(observation) | self._state
            outputs = self._call(self._with_masks(inputs, None if mask is None else [mask]))
        except BadValue as error:
            raise UsageError(f"act takes one observation, but {error}.") from None
        if self._state:
            self._state = {STATE: outputs[NEXT_STATE]}
        return self._spec.action(outputs)

    def predict(self, batch: Any, mask: Any = None, state: Any = None) -> dict[str, np.ndarray]:
        """Every output, for a list of observations or one whose arrays lead with a batch axis.

        A policy from a table also takes a DataFrame or a dict of columns, by name, and then gives
        each action's column too. `mask` and `state` have a row for each observation. `state` is the
        last call's `next_state`, or None at the start of episodes.
        """
        spec, is_list = self._spec, isinstance(batch, list)
        if mask is None and self._interface.is_masked:
            find = masks.in_observation
            mask = list(map(find, batch)) if is_list else find(batch)
        by_column = spec.is_table(batch[0] if is_list and batch else batch)
        try:
            inputs = self._observations(batch, by_column)
            if rows := rows_in(inputs):
                outputs = self._call(self._with_masks(inputs, mask) | self._states(state, rows))
            else:  # Not every runtime takes an empty batch.
                outputs = arrays.each(lambda x: x[:0], self._call(spec.example()))
        except BadValue as error:
            raise UsageError(f"predict takes a batch of observations, but {error}.") from None
        return spec.named(outputs, by_column)

    def evaluate(
        self,
        env: EnvLike | None = None,
        episodes: int = 10,
        *,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
        max_episode_steps: int | None = None,
        on_frame: Callable[[np.ndarray, float], None] | None = None,
        baseline: Any = "none",
        wrappers: Any = None,
        record: str | os.PathLike[str] | None = None,
        players: Any = None,
        opponents: Any = None,
    ) -> Evaluation:
        """Plays whole episodes, by default in the environment that the run evaluated in.

        `on_frame(frame, frames_per_second)` receives every rendered RGB frame. `baseline`
        plays the same episodes: "random", "constant", a rule, a policy, or a list of those.
        `wrappers` replace those that the run recorded. `record` names a new CSV file for the
        policy's steps, which `dataset` can read. `players` and `opponents` replace a game's.
        """
        episodes, seed = SCHEMA.parse("eval_episodes", episodes), SCHEMA.parse("seed", seed)
        rivals = find_baselines(baseline)
        check_spaces(rivals, Spaces(self.observation_space, self.action_space))
        protocol = EvaluationProtocol(**self._record["evaluation"])
        if max_episode_steps is not None:
            cap = SCHEMA.parse("eval_max_episode_steps", max_episode_steps)
            protocol = dataclasses.replace(protocol, max_episode_steps=cap)
        factory = self._factory(env, parse_mapping("env_kwargs", env_kwargs or {}), wrappers)
        factory, rivals = for_scoring(self._seated(factory, players, opponents), rivals)
        if record and (factory.lineup.seats or self._interface.observations.sets):
            raise UsageError("record does not work with sets or with several players. Remove it.")
        recording = Recording(Path(record).expanduser(), self._interface) if record else None
        played: dict[int, list[Move]] = collections.defaultdict(list)

        def on_step(move: Move) -> None:
            if recording and move.episode < episodes:
                recording.add(move)
            if MONITOR in self._signatures and move.episode < episodes:
                played[move.episode].append(move)

        is_as_trained = env is None and not env_kwargs
        with self._evaluator(factory, protocol, is_as_trained, on_frame is not None) as evaluator:
            card = Scorecard(
                evaluator, PolicyPlayer(self._predictor, protocol.epsilon), Stream(seed)
            )
            card.on_frame = on_frame
            card.on_step = on_step if recording or MONITOR in self._signatures else None
            theirs = play_baselines(rivals, card, episodes)
        card.warn_if_cut_short()
        met = theirs if evaluator.plays_matches else {}
        if recording:
            recording.save()
        return dataclasses.replace(
            card.evaluation(episodes),
            baselines={name: one.returns[:episodes] for name, one in theirs.items()},
            leads={name: card.leads_over(one)[:episodes] for name, one in met.items()},
            alarm_steps=self._alarms(played),
        )

    def estimate(
        self, log: Any, dataset_columns: Mapping[str, Any] | None = None, *, seed: int = 0
    ) -> Estimate:
        """The mean return that it would earn in the episodes of a log, which `dataset` could read.

        If it learnt from this log, the estimate may be too high. The run's own is not.
        """
        columns, seed = SCHEMA.parse("dataset_columns", dataset_columns), SCHEMA.parse("seed", seed)
        source = log if is_frame(log) else SCHEMA.parse("dataset", log)
        if sets := self._interface.observations.sets:
            raise UsageError(f"A log cannot hold a set, as {sets[0].name} is. Use evaluate.")
        wanted = Wanted(self._interface, lambda *_: self._interface, needs_outcomes=True)
        return Estimator(read_dataset(source, columns, wanted), seed).estimate(self._predictor)

    def explain(
        self,
        env: EnvLike | None = None,
        leaves: int = 16,
        *,
        names: Sequence[str] = (),
        episodes: int | None = None,
        seed: int = 0,
        env_kwargs: Mapping[str, Any] | None = None,
    ) -> Explanation:
        """Plays episodes to find which inputs it needs, and a small tree that acts like it.

        `names` has one for each input, in place of the observation's keys or the log's columns.
        """
        leaves, seed = positive_count("leaves", leaves), SCHEMA.parse("seed", seed)
        if leaves > _MOST_LEAVES:
            raise UsageError(f"leaves must be at most {_MOST_LEAVES}, not {leaves}.")
        episodes = None if episodes is None else max(2, positive_count("episodes", episodes))
        explanations.refuse_the_unexplainable(self._interface)
        names = [x.strip() for x in names.split(",")] if isinstance(names, str) else names
        inputs = inputs_of(self._interface, list(map(str, names)))
        factory = self._factory(env, parse_mapping("env_kwargs", env_kwargs or {}), None)
        factory, _ = for_scoring(self._seated(factory, None, None), [])
        protocol = EvaluationProtocol(**self._record["evaluation"])
        with self._evaluator(factory, protocol, env is None and not env_kwargs) as evaluator:
            found = explanations.explain(evaluator, self._predictor, inputs, leaves, episodes, seed)
        return Explanation(**found)

    @contextlib.contextmanager
    def _evaluator(
        self,
        factory: EnvFactory,
        protocol: EvaluationProtocol,
        is_as_trained: bool,
        draws: bool = False,
    ) -> Iterator[Evaluator]:
        with (
            probe_for_a_policy(factory, self._interface, draws) as probed,
            contextlib.closing(Evaluator(probed, protocol)) as evaluator,
        ):
            if evaluator.needs_a_cap and not (protocol.cap_without_a_limit and is_as_trained):
                evaluator.cap_above(evaluator.find_an_end(math.inf, free_seconds()))
            yield evaluator

    def _alarms(self, played: Mapping[int, list[Move]]) -> list[int | None] | None:
        if MONITOR not in self._signatures:
            return None
        episodes = [played[index] for index in sorted(played)]
        return first_alarms(self._signatures[MONITOR], self._spec.transitions, episodes)

    def _call(self, inputs: Arrays) -> Arrays:
        return check_outputs(self._signatures[SIGNATURE](inputs))

    def _observations(self, batch: Any, by_column: bool) -> Arrays:
        spec, observations = self._spec, self._interface.observations
        if spec.observes_categories and isinstance(batch, np.ndarray):
            batch = list(batch)
        if not isinstance(batch, list):
            return spec.of_table(batch) if by_column else observations.batch_inputs(batch)
        if not batch:
            return zeros(observations.leaves, 0)
        if spec.observes_categories or any(map(spec.is_table, batch)):
            return arrays.concatenate([spec.of_observation(row) for row in batch])
        return observations.inputs(batch)

    def _with_masks(self, inputs: Arrays, given: Any) -> Arrays:
        interface = self._interface
        if given is not None or interface.is_masked:
            if given is None or not isinstance(given, Sized) or len(given) != rows_in(inputs):
                raise BadValue("it needs one action mask for each observation, as mask=")
            if interface.is_masked and interface.observations.picked:
                inputs = inputs | {masks.MASK: masks.of_any_width(given)}
            else:
                inputs = inputs | arrays.stack(list(map(interface.read_mask, cast(Any, given))))
        if interface.observations.sets:
            self._spec.check_choices(inputs)
        return inputs

    def _states(self, given: Any, rows: int) -> Arrays:
        if not (size := self._interface.state_size):
            if given is not None:
                raise BadValue("this policy has no state")
            return {}
        if given is None:
            return {STATE: np.zeros((rows, size), np.float32)}
        leaf = self._interface.inputs[-1]
        state = leaf.cast(leaf.pick(given, batched=True), np.float32)
        if len(state) != rows:
            raise BadValue(f"state has {len(state)} rows, not {rows}")
        self._spec.check_state(state)
        return {STATE: state}

    def _seated(self, factory: EnvFactory, players: Any, opponents: Any) -> EnvFactory:
        recorded = self._record["env"] or {}
        is_asked = players is not None or opponents is not None
        if not is_asked:
            if "opponents" not in recorded:
                return factory
            opponents = recorded["opponents"]
            check_recorded(opponents, "opponents", opponents, self._folder)
        players = SCHEMA.parse("players", recorded.get("players") if players is None else players)
        return seated(dataclasses.replace(factory, lineup=Lineup(players)), opponents, is_asked)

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
    """Loads the policy that a run delivered, the highest of a folder of versions, or one export.

    `device` is "cpu", "gpu", or "auto" for a GPU if there is one. An .onnx or .tflite file runs
    on the CPU, and without TensorFlow.
    """
    path = Path(model).expanduser()
    signatures, record = portable.load_any(path, SCHEMA.parse("device", device))
    exports.warn_unless_worth_using(record, path)
    return Policy(signatures, record, path)
