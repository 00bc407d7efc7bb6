"""Thin wrappers that let tfrl use an environment as its owner wrote it."""

import inspect
from typing import Any

import gymnasium as gym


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
