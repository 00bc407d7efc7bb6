"""Everything about a run that can be settled, and refused, before TensorFlow is imported."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfrl import importing
from tfrl.config.files import Layer, read_config
from tfrl.config.presets import AGENTS
from tfrl.config.resolve import merged, resolve, resolve_resumed
from tfrl.config.settings import Config
from tfrl.config.values import BUILT_IN_TORSOS, parse_settings
from tfrl.envs import recipes
from tfrl.envs.batch import BatchPlan
from tfrl.envs.interface import Interface
from tfrl.errors import UsageError
from tfrl.evaluation import Protocol
from tfrl.replay.buffer import refuse_if_too_large
from tfrl.runs.tables import COLUMNS

_MAY_BE_FUNCTIONS = ("env", "eval_env", "torso")
Functions = dict[str, Callable[..., Any]]
ConfigFile = str | Path | Layer | None  # Its path, or what has been read from it.


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    interface: Interface
    torso: Callable[..., Any] | None
    # Both are None for an agent in the user's own loop.
    recipe: recipes.Recipe | None = None
    eval_recipe: recipes.Recipe | None = None

    @property
    def protocol(self) -> Protocol:
        config = self.config
        return Protocol(config.eval_epsilon, config.eval_max_episode_steps, config.info_keys)

    @property
    def batch(self) -> BatchPlan:
        assert self.recipe
        config = self.config
        return BatchPlan(
            self.recipe, self.interface, config.seed, config.info_keys, config.terminal_on_life_loss
        )

    def record(self) -> dict[str, Any]:
        """What an export says about itself."""
        return {
            "agent": self.config.agent,
            **self.interface.record(),
            "env": self.eval_recipe and self.eval_recipe.record(),
            "evaluation": dataclasses.asdict(self.protocol),
        }

    def description(self) -> dict[str, Any]:
        """What a checkpoint needs for its agent to be rebuilt with no environment at hand."""
        kind = self.config.observation_kind
        return {
            "settings": self.config.as_dict(),
            "observation_kind": kind,
            "record": self.record(),
        }

    @classmethod
    def from_description(cls, description: dict[str, Any], **changes: Any) -> "Plan":
        layers, functions = read_layers(changes, None)
        # A function is passed again as a stand-in for the recorded one, whatever its name.
        given = {name: value for name, value in layers[0].values.items() if name != "torso"}
        config = stored_config(description, [Layer(given)])
        if isinstance(changes.get("torso"), str):
            functions["torso"] = importing.import_callable(changes["torso"], "The torso")
        return cls(config, Interface.from_record(description["record"]), _torso(config, functions))


def stored_config(description: dict[str, Any], changes: list[Layer]) -> Config:
    stored = Layer(parse_settings(description["settings"]))
    return resolve_resumed(stored, changes, description["observation_kind"])


def read_layers(
    settings: Mapping[str, Any], config_file: ConfigFile
) -> tuple[list[Layer], Functions]:
    """Parses a user's settings. A function is kept apart, and its name stands in for it."""
    functions = {
        name: value
        for name, value in settings.items()
        if name in _MAY_BE_FUNCTIONS and value is not None and not isinstance(value, str)
    }
    if "torso" in functions and (
        not callable(functions["torso"]) or hasattr(functions["torso"], "weights")
    ):
        raise UsageError("torso must be a function from the observation spec to a Keras model.")
    names = {name: importing.name_of(function) for name, function in functions.items()}
    if isinstance(config_file, str | os.PathLike):
        config_file = read_config(Path(config_file).expanduser())
    from_file = [config_file] if config_file else []
    return [*from_file, Layer(parse_settings({**settings, **names}))], functions


def plan_run(
    settings: Mapping[str, Any], config_file: ConfigFile, stored: Layer | None = None
) -> Plan:
    """`stored` holds the settings of the run that is being resumed, if one is."""
    layers, functions = read_layers(settings, config_file)
    given = merged([stored, *layers] if stored else layers)
    if "agent" not in given:
        raise UsageError(f"Name an agent with --agent. Choose from: {', '.join(AGENTS)}.")
    if not given.get("env"):
        raise UsageError("Name an environment with --env, such as --env=Pendulum.")
    preprocessing = {name: given.get(name) for name in recipes.PREPROCESSING}
    env = functions.get("env", given["env"])
    recipe = recipes.find(env, given.get("env_kwargs"), **preprocessing)
    with contextlib.closing(recipe.make()) as probe:
        Interface.of(probe).check_agent(given["agent"])
        interface = Interface.of(probe, given.get("actions", ()))

    found: dict[str, Any] = {"env": recipe.name}
    kind = observation_kind(interface)
    if recipe.is_atari:
        kind, found["sticky_actions"] = "atari", recipe.sticky_actions
    if stored:
        config = resolve_resumed(stored, layers, kind, **found)
    else:
        config = resolve(layers, kind, **found)

    eval_recipe = recipe
    if config.eval_env:
        preprocessing = {name: getattr(recipe, name) for name in recipes.PREPROCESSING}
        eval_env = functions.get("eval_env", config.eval_env)
        if recipes.names_sticky_actions(eval_env):
            del preprocessing["sticky_actions"]
        eval_recipe = recipes.find(eval_env, **preprocessing)
    if config.eval_env_kwargs is not None:
        eval_recipe = dataclasses.replace(eval_recipe, kwargs=config.eval_env_kwargs)
    if eval_recipe is not recipe:
        with contextlib.closing(eval_recipe.make()) as probe:
            interface.check_env(probe, eval_recipe.name)
    for key in config.info_keys:
        if any(key in columns for columns in COLUMNS.values()):
            raise UsageError(f"info_keys: the logs already have a column '{key}'. Rename the key.")
    refuse_if_too_large(config, interface)
    return Plan(config, interface, _torso(config, functions), recipe, eval_recipe)


def plan_own_loop(
    settings: Mapping[str, Any], config_file: str | Path | None, interface: Interface
) -> Plan:
    layers, functions = read_layers(settings, config_file)
    if merged(layers).get("num_envs", 1) != 1:
        raise UsageError("An Agent takes one stream of experience. Remove num_envs, or use fit.")
    interface.check_agent(merged(layers)["agent"])
    config = resolve(layers, observation_kind(interface), num_envs=1)
    refuse_if_too_large(config, interface)
    return Plan(config, interface, _torso(config, functions))


def observation_kind(interface: Interface) -> str:
    return "image" if interface.observations.is_image else "vector"


def _torso(config: Config, functions: Functions) -> Callable[..., Any] | None:
    if config.torso in BUILT_IN_TORSOS:
        return None
    return functions.get("torso") or importing.import_callable(config.torso, "The torso")
