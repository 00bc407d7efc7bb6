"""From an environment's name to a recipe: what it takes to make copies of it in any process."""

import dataclasses
import inspect
from collections.abc import Callable
from typing import Any

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from tfrl.common import importing
from tfrl.common.errors import RunError, UsageError, import_extra, missing_extra, suggestion
from tfrl.config.values import recordable
from tfrl.envs import atari, headless
from tfrl.envs.settings import Preprocessing
from tfrl.envs.waiting import Call

EnvLike = str | Callable[..., gym.Env]


@dataclasses.dataclass(frozen=True)
class Recipe:
    name: str
    # A registered spec is kept whole, so that a worker needs no registration of its own.
    source: EnvSpec | Callable[..., gym.Env] | None  # None for an Atari game.
    kwargs: dict[str, Any]
    preprocessing: Preprocessing

    @property
    def is_atari(self) -> bool:
        return self.source is None

    def record(self) -> dict[str, Any]:
        """What an export says about its environment, with the Atari protocol for other readers."""
        record: dict[str, Any] = {"id": self.name, "kwargs": recordable(self.kwargs)}
        record["preprocessing"] = dataclasses.asdict(self.preprocessing)
        if self.is_atari:
            record["atari"] = {"frame_skip": atari.FRAME_SKIP, "max_pool": True, "grey": True}
            record["atari"] |= {"stack_order": "oldest first", "padding": "zeros"}
        return record

    def make(self, render: bool = False) -> gym.Env:
        for key, value in self.kwargs.items():
            if isinstance(value, str):
                importing.refuse_unimportable(value, f"The environment's argument {key}")
        frames = self.preprocessing
        draws = render or frames.pixels
        kwargs = self.kwargs | ({"render_mode": "rgb_array"} if draws else {})
        try:
            with Call(f"{self.name}, which is being made"), headless.drawing(draws):
                env = self._build(kwargs, draws)
        except UsageError:
            raise
        except Exception as error:
            raise self._explain(error) from error
        if not isinstance(env, gym.Env):
            raise UsageError(f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env.")
        if draws and env.render_mode != "rgb_array":
            raise UsageError(f"{self.name} cannot draw: it needs render_mode='rgb_array'.")
        if frames.pixels:
            from tfrl.envs.pixels import Pixels

            return Pixels(env, frames.frame_size, frames.frame_stack)
        return env

    def _build(self, kwargs: dict[str, Any], draws: bool) -> gym.Env:
        if self.source is None:
            protocol = self.preprocessing
            return atari.Atari(self.name, protocol.sticky_actions, protocol.noop_max, **kwargs)
        if isinstance(self.source, EnvSpec):
            entry_point = str(self.source.entry_point)
            if draws and ("classic_control" in entry_point or "toy_text" in entry_point):
                import_extra("pygame", f"Drawing {self.name}", "video")
            # tfrl checks every step itself, with messages that name the step.
            return gym.make(self.source, **{"disable_env_checker": True} | kwargs)
        parameters = inspect.signature(self.source).parameters.values()
        if not any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            kwargs = self.kwargs
        return self.source(**kwargs)

    def _explain(self, error: Exception) -> Exception:
        entry_point = str(getattr(self.source, "entry_point", ""))
        if isinstance(error, gym.error.DependencyNotInstalled | ImportError):
            for extra in ("box2d", "mujoco"):
                if f"gymnasium.envs.{extra}" in entry_point:
                    return missing_extra(self.name, extra)
        cause = str(error).partition(" was raised from the environment creator")[0]
        if isinstance(error, TypeError | ValueError | KeyError) and (
            self.kwargs or "required" in cause
        ):
            return UsageError(f"{self.name} refused env_kwargs={recordable(self.kwargs)}: {cause}.")
        return RunError(f"Making {self.name} failed: {type(error).__name__}: {cause}")


def find(env: EnvLike, kwargs: dict[str, Any] | None = None, **preprocessing: Any) -> Recipe:
    """The recipe for an id in any letter case, an Atari game, `module:X` or a function."""
    preprocessing = {name: value for name, value in preprocessing.items() if value is not None}
    source: Any
    env = env.removeprefix("ale_py:") if isinstance(env, str) else env
    if isinstance(env, gym.Env) or not (callable(env) or isinstance(env, str)):
        raise UsageError(
            "env must be an id or a function that makes a new environment, since tfrl needs "
            f"several copies; this is a {type(env).__name__}. Pass lambda: MyEnv(...)."
        )
    if callable(env):
        name, source = importing.name_of(env), env
    elif ":" in env:
        name, source = _find_in_module(env)
    elif spec := _find_registered(env):
        name, source = spec.id, spec
    elif game := atari.find_game(env):
        name, source = game[0], None
        preprocessing.setdefault("sticky_actions", game[1])
        if preprocessing.get("pixels"):
            raise UsageError("An Atari game is already observed as pixels. Remove pixels.")
    else:
        raise _unknown(env)
    preprocessing.setdefault("sticky_actions", 0.0)
    return Recipe(name, source, kwargs or {}, Preprocessing(**preprocessing))


def find_like(env: EnvLike, preprocessing: dict[str, Any]) -> Recipe:
    """With this preprocessing, except that an Atari id's version decides on sticky actions."""
    game = atari.find_game(env.removeprefix("ale_py:")) if isinstance(env, str) else None
    if game is not None and game[0].lower() != str(env).lower():
        preprocessing = preprocessing | {"sticky_actions": None}
    return find(env, **preprocessing)


def _find_in_module(env: str) -> tuple[str, Any]:
    importing.refuse_unimportable(env, "The environment")
    module_name, _, attribute = env.partition(":")
    module = importing.import_user_module(module_name)
    if callable(getattr(module, attribute, None)):
        return env, getattr(module, attribute)
    if spec := _find_registered(attribute):
        return f"{module_name}:{spec.id}", spec
    raise UsageError(
        f"Module {module_name} neither defines nor registers '{attribute}'."
        + suggestion(attribute, [*dir(module), *_specs()])
    )


def _specs() -> dict[str, EnvSpec]:
    """Without ale-py's own ids, whose frame skips differ from the protocol."""
    return {
        id_: spec for id_, spec in gym.registry.items() if "ale_py" not in str(spec.entry_point)
    }


def _find_registered(env: str) -> EnvSpec | None:
    wanted = env.lower()
    matches = [
        spec
        for id_, spec in _specs().items()
        if wanted in (id_.lower(), id_.lower().removesuffix(f"-v{spec.version}"))
    ]
    return max(matches, key=lambda spec: spec.version or 0, default=None)


def _unknown(env: str) -> UsageError:
    names = [*atari.games(), *_specs()]
    if "-v" not in env.lower():
        names = [name.rpartition("-v")[0] or name for name in names]
    hint = suggestion(env, names) or " For your own, write module:name."
    return UsageError(f"Unknown environment '{env}'.{hint}")
