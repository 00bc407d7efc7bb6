"""What the layers of a wrapped environment say about it, and the state that they keep."""

import collections
import copy
import numbers
import random
import warnings
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, VectorEnv, VectorWrapper
from gymnasium.wrappers import TimeLimit

from tfrl.envs.games import Game
from tfrl.envs.graph import GraphEnv

_GENERATORS = (np.random.Generator, np.random.RandomState, random.Random)
_CONTAINERS = {"list": list, "tuple": tuple, "set": set}


def layers(env: Any) -> list[Any]:
    """From the outermost wrapper inwards."""
    found = [env]
    while isinstance(found[-1], gym.Wrapper | VectorWrapper):
        found.append(found[-1].env)
    return found


def copies_have(vector: VectorEnv, name: str) -> bool:
    """Whether `call(name)` is safe, since an error in it ends an AsyncVectorEnv's workers."""
    inner: Any = vector.unwrapped
    return hasattr(inner, "call") and all(inner.call("has_wrapper_attr", name))


def time_limit(env: gym.Env | VectorEnv) -> int | None:
    """The least of the limits that its TimeLimits, its spec, or it itself declares."""
    found, inner = _layers_and_copies(env), env.unwrapped
    limits: list[int | None] = [x._max_episode_steps for x in found if isinstance(x, TimeLimit)]
    if isinstance(inner, AsyncVectorEnv):
        if copies_have(inner, "_max_episode_steps"):
            limits += inner.call("_max_episode_steps")
        # A worker shows only its outermost limit, so a copy is made to see the others.
        if inner.call("__str__")[0].count("<TimeLimit") > 1:
            with inner.env_fns[0]() as another:
                limits.append(time_limit(another))
    elif isinstance(inner, VectorEnv | GraphEnv):
        limits.append(getattr(inner, "max_episode_steps", None))
    elif isinstance(inner, Game):
        limit = getattr(inner.game.unwrapped, "max_cycles", None)
        limits.append(limit if isinstance(limit, int) else None)
    if not any(limits) and (spec := found[-1].spec):
        limits = [spec.kwargs.get("max_episode_steps", spec.max_episode_steps)]
    return min((limit for limit in limits if limit and limit > 0), default=None)


def users_wrappers(env: gym.Env, or_of_kind: type) -> list[Any]:
    """Wrappers that may do anything, and Gymnasium's own of one kind."""
    return [x for x in layers(env)[:-1] if _is_the_users(x) or isinstance(x, or_of_kind)]


def normalizing_wrapper(env: gym.Env | VectorEnv) -> str | None:
    """The name of a wrapper that updates running moments, as Gymnasium's two do."""
    for layer in _layers_and_copies(env):
        has_moments = any(type(x).__name__ == "RunningMeanStd" for x in vars(layer).values())
        if has_moments and getattr(layer, "update_running_mean", True):
            return type(layer).__name__
    inner, switch = env.unwrapped, "update_running_mean"
    if isinstance(inner, AsyncVectorEnv) and copies_have(inner, switch) and any(inner.call(switch)):
        return "NormalizeObservation or NormalizeReward"
    return None


def counters(env: gym.Env) -> dict[str, str]:
    """The numbers and the sizes of collections on the user's layers, which show lost state."""
    found = {}
    for layer in filter(_is_the_users, layers(env)):
        for name, value in vars(layer).items():
            if isinstance(value, list | dict | set | collections.deque):
                value = len(value)
            if isinstance(value, numbers.Real):
                found[f"{type(layer).__name__}.{name}"] = str(value)
    return found


class Bookmark(NamedTuple):
    """Whole numbers and generators on the user's layers, such as the place in a list of days."""

    values: dict[tuple[int, str], Any]  # By the layer's depth and the attribute's name.

    @classmethod
    def of(cls, env: gym.Env) -> "Bookmark":
        return cls(
            {
                (depth, name): copy.deepcopy(value)
                for depth, layer in enumerate(layers(env))
                for name, value in (vars(layer).items() if _is_the_users(layer) else ())
                if isinstance(value, (numbers.Integral, *_GENERATORS))
                and not isinstance(value, bool | random.SystemRandom)
                and not name.startswith("_np_random")
            }
        )

    def anew(self, env: gym.Env) -> "Bookmark":
        """The same attributes, as they are now."""
        found = layers(env)
        now = {key: getattr(found[key[0]], key[1], x) for key, x in self.values.items()}
        return Bookmark(copy.deepcopy(now))

    def where_changed(self, env: gym.Env) -> "Bookmark":
        """A generator never equals its copy, so all of those stay."""
        now = self.anew(env).values
        return Bookmark({key: value for key, value in self.values.items() if value != now[key]})

    def restore(self, env: gym.Env) -> None:
        found = layers(env)
        for (depth, name), value in self.values.items():
            setattr(found[depth], name, copy.deepcopy(value))


def has_users_layers(env: gym.Env) -> bool:
    return any(map(_is_the_users, layers(env)))


class StateDicts:
    """What an environment and its wrappers give through `state_dict`, such as a curriculum."""

    def __init__(self, env: gym.Env | VectorEnv) -> None:
        self._holders = [
            layer
            for layer in _layers_and_copies(env)
            if hasattr(type(layer), "state_dict") and hasattr(type(layer), "load_state_dict")
        ]

    def save(self, has_been_reset: bool = True) -> list[Any]:
        """A copy that a checkpoint can hold. Attributes may be missing before the first reset."""
        saved = []
        for layer in self._holders:
            try:
                saved.append(_packed(layer.state_dict()))
            except Exception as error:
                saved.append(None)
                if has_been_reset:
                    warnings.warn(
                        f"A resume will lose the state of {type(layer).__name__}, because its "
                        f"state_dict() cannot be saved: {error}.",
                        stacklevel=1,
                    )
        return saved

    def load(self, saved: list[Any]) -> None:
        for layer, state in zip(self._holders, saved, strict=False):
            if state is not None:
                layer.load_state_dict(_unpacked(state))


def _layers_and_copies(env: Any) -> list[Any]:
    """With the layers of a vector's copies, where those are in this process."""
    copies = getattr(env.unwrapped, "envs", ()) if isinstance(env, VectorEnv) else ()
    game = [env.unwrapped.game.unwrapped] if isinstance(env.unwrapped, Game) else []
    return [*(layer for one in copies for layer in layers(one)), *game, *layers(env)]


def _is_the_users(layer: object) -> bool:
    return not type(layer).__module__.startswith(("gymnasium.", "tfrl."))


def _packed(value: Any) -> Any:
    """With a tag for each type that JSON would change, such as a tuple or a key that is no text."""
    if value is None or type(value) in (bool, int, float, str):
        return value
    if isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "biuf":
        return ["array" if isinstance(value, np.ndarray) else "scalar", np.array(value)]
    if type(value) in (dict, collections.OrderedDict):
        return ["dict", list(map(_packed, value.items()))]
    if type(value) in _CONTAINERS.values():
        return [type(value).__name__, list(map(_packed, value))]
    raise TypeError(f"it holds a {type(value).__name__}, not numbers, text, arrays, lists or dicts")


def _unpacked(packed: Any) -> Any:
    match packed:
        case ["array", array]:
            return array.copy()
        case ["scalar", array]:
            return array[()]
        case ["dict", items]:
            return dict(map(_unpacked, items))
        case [kind, items]:
            return _CONTAINERS[kind](map(_unpacked, items))
    return packed
