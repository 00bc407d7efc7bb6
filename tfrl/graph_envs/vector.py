"""A `GraphEnv` outside the agent's graph: a compiled VectorEnv, training's copies, or one copy."""

import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from gymnasium.vector.utils import batch_space

from tfrl.backend import calls, tf
from tfrl.common.arrays import Arrays
from tfrl.common.seeding import derive_seed
from tfrl.envs.graph import GraphEnv
from tfrl.envs.steps import Step
from tfrl.envs.validation import EnvFault
from tfrl.envs.vector import EnvsSpec
from tfrl.envs.vector_adapter import VectorAdapter
from tfrl.graph_envs.simulator import Place, Simulator
from tfrl.spaces.actions import for_a_vector
from tfrl.spaces.masks import MASK
from tfrl.spaces.structure import assemble, parts


class GraphVector(VectorEnv):
    """With `apart`, each copy has a seed of its own, and plays as it would alone."""

    metadata = {"autoreset_mode": AutoresetMode.SAME_STEP}  # noqa: RUF012

    def __init__(self, simulator: Simulator, count: int, apart: bool = False) -> None:
        self._simulator, self.num_envs, self._apart = simulator, count, apart
        self.single_observation_space = simulator.env.observation_space
        self.single_action_space = simulator.env.action_space
        self.observation_space = batch_space(self.single_observation_space, count)
        self._action_parts: dict[Any, Any] = dict(parts(self.single_action_space))
        self._programs: dict[str, Callable[..., Any]] = {}
        self.place: Place | None = None
        self.seeds = np.zeros(2, np.int64)  # The stream and the step, or a row of them a copy.

    def reset(self, *, seed: Any = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        """With `apart`, `seed` is a list. Copies beyond its end repeat it."""
        streams = np.resize(seed, self.num_envs) if self._apart else np.array(seed)
        self.seeds = np.stack([streams, 0 * streams], axis=-1).astype(np.int64)
        self.place, seen = self._run(self._begin, "graph", tf.constant(self.seeds))
        return self._as_answer(seen)

    def step(self, actions: Any) -> tuple[Any, ...]:
        self.seeds[..., 1] += 1
        given = [
            tf.constant(np.reshape(np.asarray(_at(path, actions), x.dtype), (-1, *x.shape)))
            for path, x in self._action_parts.items()
        ]
        execution, seeds = self._simulator.execution, tf.constant(self.seeds)
        self.place, answer = self._run(self._step, execution, seeds, self.place, given)
        seen, reached, reward, terminated, ended, info = answer
        (observation, mask), (last, last_mask) = map(self._as_answer, (seen, reached))
        infos = info | mask | {"final_obs": last, "final_info": info | last_mask}
        return observation, reward, terminated, ended & ~terminated, infos

    def _begin(self, seed: tf.Tensor) -> tuple[Place, Any]:
        place = self._simulator.begin(1 if self._apart else self.num_envs, seed)
        return place, self._simulator.observe(place)

    def _step(self, seed: tf.Tensor, place: Place, given: list[tf.Tensor]) -> tuple[Place, Any]:
        chosen = dict(zip(self._action_parts, given, strict=True))
        place, x = self._simulator.step(place, assemble(self.single_action_space, chosen), seed)
        seen = self._simulator.observe(place)
        return place, (seen, x.reached, x.reward, x.terminated, x.ended, x.info)

    def _run(self, function: Any, execution: str, *inputs: Any) -> tuple[Place, Any]:
        """The place stays on the device."""
        if (name := function.__name__) not in self._programs:
            traced = functools.partial(_for_each_copy, function) if self._apart else function
            self._programs[name] = calls.compiled_nests(traced, inputs, execution)
        place, answer = self._programs[name](*inputs)
        return place, tf.nest.map_structure(lambda x: x.numpy(), answer)

    def _as_answer(self, seen: Arrays) -> tuple[Any, dict[str, Any]]:
        return self._simulator.nested(seen), {MASK: seen[MASK]} if MASK in seen else {}


class GraphCopies:
    """Training's copies, for an agent that acts outside the graph."""

    def __init__(self, spec: EnvsSpec, count: int, simulator: Simulator | None = None) -> None:
        simulator = simulator or Simulator(cast(GraphEnv, spec.factory.make()), spec.factory.name)
        self._spec, self._vector = spec, GraphVector(simulator, count)
        self._adapter = VectorAdapter(self._vector, spec.interface, simulator.name, spec.info_keys)
        self._starts, self._is_playing = 0, False

    def begin(self) -> Arrays:
        if not self._is_playing:
            self._starts += 1
            self._adapter.reset(derive_seed(self._spec.seed, "train", self._starts))
            self._is_playing = True
        return self._adapter.observations

    def step(self, actions: np.ndarray) -> Step:
        try:
            return self._adapter.step(for_a_vector(self._spec.interface.actions, actions))
        except EnvFault:
            self._is_playing = False
            raise

    def state(self) -> list[dict[str, Any]]:
        place = [x.numpy() for x in tf.nest.flatten(self._vector.place) if self._is_playing]
        seen, tally = self._adapter.observations, self._adapter.tally.totals
        playing = {"place": place, "seeds": self._vector.seeds, "observation": seen, "tally": tally}
        return [{"seeds_used": self._starts} | (playing if self._is_playing else {})]

    def restore(self, states: list[dict[str, Any]]) -> list[dict[str, float] | None]:
        (saved,), vector, adapter = states, self._vector, self._adapter
        self._starts = saved["seeds_used"]
        self.begin()
        if not fits(saved.get("place", []), tf.nest.flatten(vector.place)):
            return [{"return": 0.0, "length": 0}] * vector.num_envs
        self._starts, vector.seeds = saved["seeds_used"], saved["seeds"]
        vector.place = tf.nest.pack_sequence_as(vector.place, [*map(tf.constant, saved["place"])])
        adapter.observations = saved["observation"]
        for ours, stored in zip(adapter.tally.totals, saved["tally"], strict=True):
            ours[:] = stored
        return [None] * vector.num_envs

    def close(self) -> None:
        pass


class OneCopy:
    """Behind a `GraphEnv`'s own `reset` and `step`."""

    def __init__(self, env: GraphEnv) -> None:
        self._vector = GraphVector(Simulator(env, type(env).__name__), 1)

    def reset(self, seed: int) -> Any:
        return _first_row(self._vector.reset(seed=seed % 2**31))

    def step(self, action: Any) -> Any:
        _, reward, terminated, truncated, infos = self._vector.step(action)
        observation, info = _first_row((infos["final_obs"], infos["final_info"]))
        return observation, float(reward[0]), bool(terminated[0]), bool(truncated[0]), info


def fits(stored: list[np.ndarray], tensors: list[Any]) -> bool:
    """A user may have changed what a state holds since it was stored."""
    return [(x.shape, x.dtype) for x in stored] == [(x.shape, x.dtype) for x in tensors]


def _for_each_copy(function: Callable[..., Any], seeds: tf.Tensor, *nests: Any) -> Any:
    def one(index: tf.Tensor, nothing: tuple[()]) -> Any:
        answer = function(seeds[index], *tf.nest.map_structure(lambda x: x[index][None], nests))
        return nothing, tf.nest.map_structure(lambda x: x[0], answer)

    return calls.scan(one, (), seeds.shape[0])[1]


def _at(path: tuple[Any, ...], nest: Any) -> Any:
    return functools.reduce(lambda inner, key: inner[key], path, nest)


def _first_row(nest: Any) -> Any:
    return tf.nest.map_structure(lambda x: x[0], nest)
