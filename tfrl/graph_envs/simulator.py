"""A `GraphEnv` with its resets and its time limit, checked for shapes and dtypes while traced."""

import contextlib
import dataclasses
import functools
import numbers
import operator
import re
import warnings
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from tfrl.backend import calls, tf
from tfrl.envs import random_play
from tfrl.envs.graph import GraphEnv
from tfrl.envs.validation import EnvFault, fault_of
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface, spaces_of
from tfrl.spaces.leaves import BadValue
from tfrl.spaces.masks import MASK
from tfrl.spaces.structure import ARRAY_SPACES, assemble, name_for, parts, unsupported

Tensors = dict[str, tf.Tensor]
_TRIAL_COPIES = 11  # Unlikely to be the size of another axis too.
_STATEFUL_DRAW = re.compile(r"Random\w+|(Parameterized)?TruncatedNormal|Multinomial")


class Place(NamedTuple):
    """Where each copy is. It holds no int32, which TensorFlow would keep on the host."""

    state: list[tf.Tensor]
    lengths: tf.Tensor
    mask: list[tf.Tensor]  # The one that `info` gave, if it gives one.


class Outcome(NamedTuple):
    reached: Tensors  # Before any reset.
    reward: tf.Tensor
    terminated: tf.Tensor
    ended: tf.Tensor
    lengths: tf.Tensor
    info: Tensors


class Simulator:
    def __init__(self, env: GraphEnv, name: str) -> None:
        """Runs nothing, so that a run can still choose TensorFlow's device and threads."""
        self.env, self.name = env, name
        self._parts = dict(parts(spaces_of(env)[0]))
        for space in (x for x in self._parts.values() if not isinstance(x, ARRAY_SPACES)):
            raise unsupported(space)
        with self._calling("__init__"):
            limit = env.max_episode_steps
            if limit is not None and not (isinstance(limit, numbers.Integral) and limit > 0):
                raise BadValue(f"max_episode_steps is {limit!r}, not a count of steps or None")
        self._info_mask: list[tf.TensorSpec] = []
        self._state: Any = None  # The specs of one copy's.
        with calls.scratch_graph() as graph, self._calling("transition"):
            if random_play.uses_global_generators(self._try_out) or any(
                _STATEFUL_DRAW.fullmatch(op.type) for op in graph.get_operations()
            ):
                raise BadValue(
                    "it, initial() or observe() draws random numbers without its seed. Use "
                    "tf.random.stateless_*, with tf.random.split(seed) for several draws"
                )

    @functools.cached_property
    def execution(self) -> str:
        """A plain graph, if the simulator has an op that XLA lacks."""
        if lacking := calls.op_that_xla_lacks(self._one_step, tf.zeros(2, tf.int64)):
            warnings.warn(
                f"XLA cannot compile {self.name} ({lacking}), so it takes one step a call, outside "
                "the agent's graph. That is several times slower.",
                stacklevel=1,
            )
        return "graph" if lacking else "xla"

    def settled(self, interface: Interface) -> Interface:
        """With what its masks decide."""
        is_masked = interface.is_masked or (interface.awaits_mask and self.offers_mask)
        with self._calling("transition"):
            if is_masked and self._mask_width != interface.actions.mask_width:
                raise BadValue(
                    f"{MASK}, in info or in the observation, has {self._mask_width} entries for "
                    f"each copy, not {interface.actions.mask_width}. Mend that, or train with "
                    "action_mask=false"
                )
        return dataclasses.replace(interface, is_masked=is_masked, awaits_mask=False)

    @property
    def offers_mask(self) -> bool:
        return self._mask_width > 0

    def begin(self, count: int, seed: tf.Tensor) -> Place:
        with self._calling("initial"):
            state = self._flat_state(self.env.initial(count, seed + np.array([2, 0])), count)
        allowed = [tf.ones([count, *spec.shape], spec.dtype) for spec in self._info_mask]
        return Place(state, tf.zeros(count, tf.int64), allowed)

    def observe(self, place: Place) -> Tensors:
        """Each part of the observation in its space's dtype, by its leaf's name, and any mask."""
        seen = {}
        with self._calling("observe"):
            observation = self.env.observe(self._nested_state(place))
            for path, space in self._parts.items():
                name = name_for("observation", path)
                try:
                    value = functools.reduce(operator.getitem, path, observation)
                except (LookupError, TypeError):
                    raise BadValue(f"{name} is missing") from None
                seen[name] = _checked(name, value, place.lengths.shape[0], space.shape, space.dtype)
        offered = [*place.mask, seen.get(name_for("observation", (MASK,)))][0]
        return seen if offered is None else seen | {MASK: offered}

    def step(
        self, place: Place, action: Any, seed: tf.Tensor, resets: bool = True
    ) -> tuple[Place, Outcome]:
        """Takes the environment's actions. `seed` is a stream, and the number of the step."""
        count = place.lengths.shape[0]
        with self._calling("transition"):
            answer = self.env.transition(self._nested_state(place), action, seed)
            if not isinstance(answer, tuple | list) or len(answer) != 4:
                raise BadValue("it must return four values: state, reward, terminated, info")
            state, reward, terminated, info = answer
            state, info = self._flat_state(state, count), {} if info is None else info
            reward = _checked("reward", reward, count, (), np.float32)
            terminated = _checked("terminated", terminated, count, (), np.bool_)
            if not isinstance(info, Mapping):
                raise BadValue(f"info is a {type(info).__name__}, not a dict")
            info = {key: _checked(f"info['{key}']", x, count) for key, x in info.items()}
        mask = [tf.cast(info.pop(MASK), tf.float32)] if MASK in info else []
        reached, limit = Place(state, place.lengths + 1, mask), self.env.max_episode_steps
        self._info_mask = [tf.TensorSpec(one.shape[1:]) for one in mask]
        ended = terminated | (reached.lengths >= limit) if limit else terminated

        def reset() -> Place:
            fresh = self.begin(count, seed)
            return tf.nest.map_structure(functools.partial(where, ended), fresh, reached)

        # Drawing the starts can cost more than the step. A trial's `cond` would start TensorFlow.
        following = reset() if self._is_trial else reached
        if resets and not self._is_trial:
            following = tf.cond(tf.reduce_any(ended), reset, lambda: reached)
        outcome = Outcome(self.observe(reached), reward, terminated, ended, reached.lengths, info)
        return following, outcome

    def number(self, info: Tensors, key: str) -> tf.Tensor:
        """Each copy's value of a key of `info_keys`, or NaN."""
        with self._calling("transition"):
            if key in info and info[key].shape[1:].num_elements() != 1:
                raise BadValue(f"info['{key}'] has shape {info[key].shape}, not a number a copy")
        return tf.reshape(tf.cast(info.get(key, np.nan), tf.float64), [-1])

    def nested(self, seen: Mapping[str, Any]) -> Any:
        """From what `observe` gave to the form of the observation space."""
        values = {path: seen[name_for("observation", path)] for path in self._parts}
        return assemble(self.env.observation_space, values)

    @property
    def _mask_width(self) -> int:
        offered = [*self._info_mask, masks.in_observation(self.env.observation_space)][0]
        return 0 if offered is None else int(np.prod(list(offered.shape)))

    def _try_out(self) -> None:
        self._is_trial = True
        self._one_step(tf.zeros(2, tf.int64))
        self._is_trial = False

    def _one_step(self, seed: tf.Tensor) -> Any:
        space = self.env.action_space
        zeros = {
            path: tf.zeros([_TRIAL_COPIES, *(x.shape or ())], x.dtype) for path, x in parts(space)
        }
        return self.step(self.begin(_TRIAL_COPIES, seed), assemble(space, zeros), seed)

    def _flat_state(self, state: Any, count: int) -> list[tf.Tensor]:
        """The first state that is seen sets the form of all."""
        flat = [_checked(name, x, count) for name, x in calls.named_leaves("state", state)]
        specs = [tf.TensorSpec(x.shape[1:], x.dtype) for x in flat]
        if self._state is None:
            self._state = tf.nest.pack_sequence_as(state, specs)
        found = dict(calls.named_leaves("state", tf.nest.pack_sequence_as(state, specs)))
        first = dict(calls.named_leaves("state", self._state))
        for name in (x for x in found | first if found.get(x) != first.get(x)):
            raise BadValue(
                f"{name} is {_described(found.get(name))}, but from initial() it is "
                f"{_described(first.get(name))}"
            )
        return [tf.cast(x, tf.int64) if x.dtype == tf.int32 else x for x in flat]

    def _nested_state(self, place: Place) -> Any:
        specs = tf.nest.flatten(self._state)
        flat = [tf.cast(x, spec.dtype) for x, spec in zip(place.state, specs, strict=True)]
        return tf.nest.pack_sequence_as(self._state, flat)

    @contextlib.contextmanager
    def _calling(self, method: str) -> Iterator[None]:
        try:
            yield
        except tf.errors.OperatorNotAllowedInGraphError as error:
            cause = BadValue("Python's if, and, or, min and max cannot take a tensor. Use tf.where")
            raise fault_of(self.name, method, cause) from error
        except EnvFault:
            raise
        except Exception as error:
            fault = fault_of(self.name, method, error)
            raise fault from fault.__cause__


def where(condition: tf.Tensor, chosen: Any, other: tf.Tensor) -> tf.Tensor:
    """For each copy, whatever the rank."""
    return tf.where(tf.reshape(condition, [-1] + [1] * (other.shape.rank - 1)), chosen, other)


def _checked(name: str, value: Any, count: int, shape: Any = None, dtype: Any = None) -> tf.Tensor:
    """A Python number stands for every copy."""
    try:
        is_number = isinstance(value, numbers.Real | np.bool_)
        tensor = tf.fill([count], value) if is_number else tf.convert_to_tensor(value)
    except (TypeError, ValueError):
        raise BadValue(f"{name} is a {type(value).__name__}, not a tensor") from None
    if not tensor.shape.is_fully_defined():
        raise BadValue(f"{name} has a shape that depends on values. Give it with tf.ensure_shape")
    found = tuple(tensor.shape)
    wanted = (count, *(found[1:] if shape is None else shape))
    if found != wanted and (found, wanted) != ((count,), (count, 1)):
        need = f"{wanted}" if shape is not None else f"{count} rows"
        raise BadValue(f"{name} has shape {found}, but {count} copies need {need}")
    if dtype is None:
        return tensor
    if tensor.dtype == tf.string or (tensor.dtype.is_floating and np.dtype(dtype).kind != "f"):
        raise BadValue(f"{name} is {tensor.dtype.name}, not {np.dtype(dtype)}. Use tf.cast")
    return tf.reshape(tf.cast(tensor, dtype), wanted)


def _described(spec: tf.TensorSpec | None) -> str:
    return "absent" if spec is None else f"{spec.dtype.name} of shape {tuple(spec.shape)} a copy"
