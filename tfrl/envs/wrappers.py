"""The user's `wrappers`, from what was typed to functions of an environment."""

import functools
import reprlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import gymnasium as gym

from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.config import yaml_text
from tfrl.config.python_data import restored
from tfrl.config.values import parse_mapping, recordable, split_list
from tfrl.envs.adapters import with_modern_reset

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
    for function, arguments in map(_split, wrappers):
        name = _name(function)
        for key, value in arguments.items():
            importing.refuse_unimportable(str(value), f"The argument {key} of {name}")
        wrap = function if callable(function) else importing.import_callable(name, "A wrapper")
        try:
            env = wrap(env, **restored(arguments))
        except (TypeError, ValueError, AssertionError) as error:
            raise UsageError(f"The wrapper {name} failed: {error}.") from error
        if not isinstance(env, gym.Env):
            raise UsageError(
                f"The wrapper {name} gave a {type(env).__name__}, not a gymnasium.Env."
            )
        env = with_modern_reset(env)
    return env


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
