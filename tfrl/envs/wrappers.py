"""The user's `wrappers`, and ours that let tfrl use an environment as its owner wrote it."""

import functools
import inspect
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.config import yaml_text
from tfrl.config.python_data import restored
from tfrl.config.values import parse_mapping, recordable, split_list
from tfrl.envs.games import is_a_game

# `module:Name`, `{module:Name: {argument: value}}`, or either with the function itself.
Wrapper = str | Callable[..., gym.Env] | Mapping[Any, Any]


def parse(value: Any) -> tuple[Wrapper, ...]:
    if isinstance(value, str):
        value = yaml_text.load(value, "wrappers") if "{" in value else split_list(value)
    items = value if isinstance(value, list | tuple) else [value]
    return tuple(map(_parse_one, items))


def recorded(value: Any) -> tuple[Wrapper, ...]:
    """For config.yaml and the export, with a name or a label for each Python object."""
    named = [(_name(function), arguments) for function, arguments in map(_split, parse(value))]
    return tuple({name: recordable(arguments)} if arguments else name for name, arguments in named)


def apply(wrappers: Sequence[Wrapper], env: gym.Env) -> gym.Env:
    is_game = is_a_game(env)
    for function, arguments in map(_split, wrappers):
        name = _name(function)
        for key, value in arguments.items():
            importing.refuse_unimportable(str(value), f"The argument {key} of {name}")
        wrap = function if callable(function) else importing.import_callable(name, "A wrapper")
        try:
            env = wrap(env, **restored(arguments))
        except (TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"The wrapper {name} failed: {error}.") from error
        if not (is_a_game(env) if is_game else isinstance(env, gym.Env)):
            wanted = "PettingZoo environment" if is_game else "gymnasium.Env"
            raise UsageError(f"The wrapper {name} gave a {type(env).__name__}, not a {wanted}.")
        env = env if is_game else with_modern_reset(env)
    return env


class Borrowed(gym.Wrapper):
    """An environment that someone else will close."""

    def close(self) -> None:
        pass


class _OldReset(gym.Wrapper):
    """For a `reset` that lacks `seed` or `options`."""

    def __init__(self, env: gym.Env, accepted: set[str]) -> None:
        super().__init__(env)
        self._accepted = accepted

    def __getattr__(self, name: str) -> Any:
        """A wrapper above this one expects to find the environment itself here."""
        if name.startswith("_") or name == "env":
            raise AttributeError(name)
        return getattr(self.env, name)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        if seed is not None and "seed" not in self._accepted:
            gym.Env.reset(self.env.unwrapped, seed=seed)  # Seeds its np_random.
            if callable(old_way := getattr(self.env, "seed", None)):
                old_way(seed)
        given = {"seed": seed, "options": options}
        return self.env.reset(**{name: given[name] for name in self._accepted})


def with_modern_reset(env: gym.Env) -> gym.Env:
    """Adapts each layer that needs it, since Gymnasium's wrappers always pass both arguments."""
    if isinstance(env, _OldReset):
        return env
    if isinstance(env, gym.Wrapper):
        env.env = with_modern_reset(env.env)
    parameters = inspect.signature(env.reset).parameters
    if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return env
    accepted = parameters.keys() & {"seed", "options"}
    return env if len(accepted) == 2 else _OldReset(env, accepted)


def _parse_one(item: Any) -> Wrapper:
    if isinstance(item, functools.partial) and not item.args:
        item = {item.func: item.keywords}
    if not isinstance(item, Mapping) or len(item) == 1:
        function, arguments = _split(item)
        if callable(function) or (isinstance(function, str) and ":" in function):
            return {function: parse_mapping("A wrapper's arguments", arguments or {})}
    raise UsageError(
        f"wrappers must be a list of module:Name or {{module:Name: {{argument: value}}}}, one "
        f"wrapper to an item, not {reprlib.repr(item)}."
    )


def _split(wrapper: Wrapper) -> tuple[Any, dict[str, Any]]:
    return next(iter(wrapper.items())) if isinstance(wrapper, Mapping) else (wrapper, {})


def _name(function: Any) -> str:
    return importing.name_of(function) if callable(function) else function
