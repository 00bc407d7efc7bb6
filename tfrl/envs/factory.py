"""From an environment's name to a factory, which makes copies of it in any process."""

import contextlib
import copy
import dataclasses
import functools
import inspect
from collections.abc import Callable
from typing import Any, cast

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec
from gymnasium.vector import VectorEnv

from tfrl.common import importing
from tfrl.common.errors import RunError, UsageError, import_extra, missing_extra, suggestion
from tfrl.config.python_data import restored, shown
from tfrl.config.values import recordable
from tfrl.envs import atari, layers, rendering
from tfrl.envs import wrappers as wrapping
from tfrl.envs.games import Game, Lineup, is_a_game
from tfrl.envs.graph import GraphEnv
from tfrl.envs.settings import Preprocessing
from tfrl.envs.watchdog import WatchedCall
from tfrl.envs.wrappers import Borrowed, Wrapper, with_modern_reset
from tfrl.spaces.interface import spaces_of
from tfrl.spaces.structure import FROM_OLD_GYM, is_from_old_gym

EnvLike = str | Callable[..., gym.Env] | gym.Env | gym.vector.VectorEnv
Instance = gym.Env | gym.vector.VectorEnv


@dataclasses.dataclass(frozen=True)
class EnvFactory:
    name: str
    # A registered spec is kept whole, so that a worker needs no registration of its own.
    source: EnvSpec | Callable[..., gym.Env] | Instance | None  # None for an Atari game.
    kwargs: dict[str, Any]
    preprocessing: Preprocessing
    wrappers: tuple[Wrapper, ...] = ()
    lineup: Lineup = dataclasses.field(default_factory=Lineup)  # If it makes a game.

    def __post_init__(self) -> None:
        if self.is_instance and self.kwargs:
            raise UsageError("env_kwargs cannot change an environment that is already made.")
        if isinstance(self.source, VectorEnv) and (self.wrappers or self.preprocessing.pixels):
            raise UsageError("wrappers and pixels need single environments. Wrap each of them.")

    @property
    def is_instance(self) -> bool:
        """Whether the user has made the environment, which then stays theirs to close."""
        return _is_made(self.source)

    @property
    def has_copies(self) -> bool:
        """A GraphEnv holds no state of its own, so even an instance can be copied."""
        return not self.is_instance or isinstance(self.source, GraphEnv)

    @property
    def is_atari(self) -> bool:
        return self.source is None

    def record(self) -> dict[str, Any]:
        """What an export says about its environment, with the Atari protocol for other readers."""
        record: dict[str, Any] = {"id": self.name, "kwargs": recordable(self.kwargs)}
        record["preprocessing"] = dataclasses.asdict(self.preprocessing)
        if self.wrappers:
            record["wrappers"] = list(wrapping.recorded(self.wrappers))
        if self.lineup.seats:
            record |= {"players": list(self.lineup.players), "opponents": self.lineup.opponents}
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
        kwargs = restored(self.kwargs) | ({"render_mode": "rgb_array"} if draws else {})
        try:
            with WatchedCall(f"{self.name}, which is being made"), rendering.drawing(draws):
                env = self._build(kwargs, draws)
        except UsageError:
            raise
        except Exception as error:
            raise self._explain(error) from error
        _refuse_old_gym(env, self.name)
        if is_a_game(env):
            if frames.pixels:
                raise UsageError("pixels would show every player the same frame. Remove it.")
            env = Game(wrapping.apply(self.wrappers, env), self.lineup, self.is_instance)
        if not isinstance(env, gym.Env):
            hint = " Pass the VectorEnv itself, from Python." * isinstance(env, VectorEnv)
            raise UsageError(f"{self.name} gave a {type(env).__name__}, not a gymnasium.Env.{hint}")
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(env.close)
            if draws and env.render_mode != "rgb_array":
                raise UsageError(f"{self.name} cannot draw: it needs render_mode='rgb_array'.")
            env = with_modern_reset(env)
            if frames.pixels:
                env = rendering.Pixels(env, frames.frame_size, frames.frame_stack)
            env = env if isinstance(env, Game) else wrapping.apply(self.wrappers, env)
            on_failure.pop_all()
        return env

    def _build(self, kwargs: dict[str, Any], draws: bool) -> gym.Env:
        if self.source is None:
            protocol = self.preprocessing
            return atari.Atari(self.name, protocol.sticky_actions, protocol.noop_max, **kwargs)
        if isinstance(self.source, GraphEnv):
            return copy.copy(self.source)
        if is_a_game(self.source):
            return cast(gym.Env, self.source)
        if isinstance(self.source, Instance):
            return Borrowed(cast(gym.Env, self.source))
        if isinstance(self.source, EnvSpec):
            entry_point = str(self.source.entry_point)
            if draws and ("classic_control" in entry_point or "toy_text" in entry_point):
                import_extra("pygame", f"Drawing {self.name}", "video")
            # tfrl checks every step itself, with messages that name the step.
            return gym.make(self.source, **{"disable_env_checker": True} | kwargs)
        parameters = inspect.signature(self.source).parameters.values()
        if not any(p.name == "render_mode" or p.kind is p.VAR_KEYWORD for p in parameters):
            kwargs = restored(self.kwargs)
        return self.source(**kwargs)

    def _explain(self, error: Exception) -> Exception:
        entry_point = str(getattr(self.source, "entry_point", ""))
        if isinstance(error, gym.error.DependencyNotInstalled | ImportError):
            for extra in ("box2d", "mujoco"):
                if f"gymnasium.envs.{extra}" in entry_point:
                    return missing_extra(self.name, extra)
        if "Environment must inherit from the gymnasium.Env" in str(error) and "gym." in str(error):
            return UsageError(f"{self.name} {FROM_OLD_GYM}")
        cause = str(error).partition(" was raised from the environment creator")[0]
        if isinstance(error, TypeError | ValueError | KeyError) and (
            self.kwargs or "required" in cause
        ):
            given = shown(recordable(self.kwargs))
            return UsageError(f"{self.name} refused env_kwargs={given}: {cause}.")
        return RunError(f"Making {self.name} failed: {type(error).__name__}: {cause}")


def find_env(
    env: EnvLike, kwargs: dict[str, Any] | None = None, wrappers: Any = (), **preprocessing: Any
) -> EnvFactory:
    """The factory for an id in any letter case, an Atari game, `module:X`, a function or an env."""
    preprocessing = {name: value for name, value in preprocessing.items() if value is not None}
    source: Any
    env = env.removeprefix("ale_py:") if isinstance(env, str) else env
    if _is_made(env) or callable(env):
        name, source = env_name(env), env
    elif not isinstance(env, str):
        _refuse_old_gym(env, "The environment")
        raise UsageError(
            "env must be an id, a gymnasium.Env, a VectorEnv, a PettingZoo environment or a "
            f"function that makes an environment; this is a {type(env).__name__}."
        )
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
    return EnvFactory(
        name, source, kwargs or {}, Preprocessing(**preprocessing), wrapping.parse(wrappers)
    )


def env_name(env: Any) -> str:
    if is_a_game(env):
        return importing.UNIMPORTABLE + _game_name(env)
    if not isinstance(env, Instance):
        return importing.name_of(env)
    spec = env.unwrapped.spec
    return importing.UNIMPORTABLE + (spec.id if spec else type(env.unwrapped).__name__)


def without_state(value: Any) -> Any:
    """What tells one environment's task from another's, however far either has been played."""
    if is_a_game(value):
        return _game_name(value), list(map(str, getattr(value, "possible_agents", ())))
    if not isinstance(value, Instance):
        return value
    spec = value.unwrapped.spec
    return list(map(type, layers.layers(value))), spec and spec.kwargs, str(spaces_of(value))


def find_env_like(env: EnvLike, preprocessing: dict[str, Any], wrappers: Any = ()) -> EnvFactory:
    """With this preprocessing, except that an Atari id's version decides on sticky actions."""
    game = atari.find_game(env.removeprefix("ale_py:")) if isinstance(env, str) else None
    if game is not None and game[0].lower() != str(env).lower():
        preprocessing = preprocessing | {"sticky_actions": None}
    return find_env(env, None, wrappers, **preprocessing)


def _is_made(env: object) -> bool:
    return isinstance(env, Instance) or is_a_game(env)


def _game_name(game: Any) -> str:
    return str(getattr(game, "metadata", {}).get("name", type(game.unwrapped).__name__))


def _find_in_pettingzoo(id_: str) -> Callable[..., Any]:
    pettingzoo = import_extra("pettingzoo", "A PettingZoo environment", "games")
    for kind in ("aec", "parallel"):
        for known, spec in getattr(pettingzoo, f"{kind}_registry").items():
            if known.rpartition("/")[2] == id_.rpartition("/")[2].replace("_v", "-v"):
                return functools.partial(pettingzoo.make, kind, spec)
    names = [known.rpartition("/")[2] for known in pettingzoo.aec_registry]
    raise UsageError(f"PettingZoo has no '{id_}'.{suggestion(id_, names)}")


def _refuse_old_gym(env: object, name: str) -> None:
    if is_from_old_gym(env) and not isinstance(env, gym.Env):
        raise UsageError(f"{name} {FROM_OLD_GYM}")


def _find_in_module(env: str) -> tuple[str, Any]:
    importing.refuse_unimportable(env, "The environment")
    module_name, _, attribute = env.partition(":")
    if module_name == "pettingzoo":
        return env, _find_in_pettingzoo(attribute)
    try:
        module = importing.import_user_module(module_name)
    except ModuleNotFoundError as error:
        if error.name != "gym":
            raise
        raise UsageError(f"{env} {FROM_OLD_GYM}") from None
    if callable(found := getattr(module, attribute, None)) or _is_made(found):
        return env, found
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
