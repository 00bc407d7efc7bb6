"""Checks what a user asks for, and makes a plan of it, before TensorFlow is imported."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import Space

from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.common.fingerprints import fingerprint
from tfrl.config.fields import AUTO
from tfrl.config.files import Layer, merged, read_config
from tfrl.config.values import parse_mapping
from tfrl.envs import recipes
from tfrl.envs.checked import time_limit
from tfrl.envs.settings import Preprocessing
from tfrl.experience.memory import refuse_if_too_large
from tfrl.networks.settings import BUILT_IN_TORSOS
from tfrl.spaces.actions import actions_for
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import Observations
from tfrl.storage.log_reading import COLUMNS
from tfrl.storage.weights import settings_behind
from tfrl.training.config import SCHEMA, Config, chosen_for_the_task, resolve, resolve_resumed
from tfrl.training.evaluation import find_baseline
from tfrl.training.plan import Plan

ConfigFile = str | Path | Layer | None  # Its path, or what has been read from it.
_MAY_BE_FUNCTIONS = ("env", "eval_env", "torso", "baseline")
_MAY_HOLD_OBJECTS = ("env_kwargs", "eval_env_kwargs")


class _Request(NamedTuple):
    layers: list[Layer]
    objects: dict[str, Any]  # By setting. In the layers, a name or a label stands in for each.


def plan_run(
    settings: Mapping[str, Any], config_file: ConfigFile, stored: Layer | None = None
) -> Plan:
    """`stored` holds the settings of the run that is being resumed, if one is."""
    layers, objects = _read(settings, config_file)
    given = merged([stored, *layers] if stored else layers)
    if "agent" not in given:
        raise UsageError(f"Name an agent with --agent. Choose from: {', '.join([AUTO, *AGENTS])}.")
    if not given.get("env"):
        raise UsageError("Name an environment with --env, such as --env=Pendulum.")
    fingerprints = stored.notes.get("fingerprints", {}) if stored else _fingerprints(objects, given)
    given |= objects
    preprocessing = {
        field.name: given.get(field.name) for field in dataclasses.fields(Preprocessing)
    }
    recipe = recipes.find(given["env"], given.get("env_kwargs"), **preprocessing)
    with contextlib.closing(recipe.make()) as probe:
        # A resumed run keeps its agent, whatever is recommended by now.
        wanted = stored.values["agent"] if stored and given["agent"] == AUTO else given["agent"]
        agent = _fitting_agent(wanted, Interface.of(probe))
        interface = Interface.of(probe, given.get("actions", ()))
        task = _task(interface, recipe.is_atari, time_limit(probe))

    found: dict[str, Any] = {"env": recipe.name, "agent": agent}
    if recipe.is_atari:
        found["sticky_actions"] = recipe.preprocessing.sticky_actions
    if stored:
        config = resolve_resumed(stored.values, layers, task.observation_kind, **found)
    else:
        config = resolve(layers, task, _warm_start_settings(given), **found)
    for key in config.info_keys:
        if any(key in columns for columns in COLUMNS.values()):
            raise UsageError(f"info_keys: the logs already have a column '{key}'. Rename the key.")
    plan = Plan(
        config,
        interface,
        _own_torso(config, objects),
        recipe,
        _evaluation_recipe(recipe, given, interface),
        fingerprints,
        _device_used(stored.notes.get("device_used", "cpu"), layers) if stored else None,
        find_baseline(objects.get("baseline", config.baseline)),
        {} if stored else _chosen(config, given),
    )
    return _fitting_in_memory(plan)


def plan_own_loop(
    settings: Mapping[str, Any], config_file: ConfigFile, observations: Space, actions: Space
) -> Plan:
    layers, objects = _read(settings, config_file)
    given = merged(layers)
    if given.get("num_envs", 1) != 1:
        raise UsageError("An Agent takes one stream of experience. Remove num_envs, or use fit.")
    interface = Interface(
        Observations(observations), actions_for(actions, given.get("actions", ()))
    )
    found = {"agent": _fitting_agent(given["agent"], interface), "num_envs": 1}
    config = resolve(layers, _task(interface), _warm_start_settings(given), **found)
    torso = _own_torso(config, objects)
    return _fitting_in_memory(Plan(config, interface, torso, chosen=_chosen(config, given)))


def plan_stored_agent(description: dict[str, Any], **changes: Any) -> Plan:
    """From `Plan.description`. A torso among `changes` stands in for the recorded one."""
    torso = changes.pop("torso", None)
    layers, objects = _read(changes, None)
    if torso is not None:
        is_named = isinstance(torso, str)
        objects["torso"] = importing.import_callable(torso, "The torso") if is_named else torso
    config = stored_config(description, layers)
    interface = Interface.from_record(description["record"])
    device_used = _device_used(description["device_used"], layers)
    return Plan(config, interface, _own_torso(config, objects), device_used=device_used)


def stored_config(description: dict[str, Any], changes: list[Layer]) -> Config:
    stored = SCHEMA.parse_all(description["settings"])
    return resolve_resumed(stored, changes, description["observation_kind"])


def _read(settings: Mapping[str, Any], config_file: ConfigFile) -> _Request:
    objects = {
        name: value
        for name, value in settings.items()
        if name in _MAY_BE_FUNCTIONS and value is not None and not isinstance(value, str)
    }
    if "torso" in objects and (
        not callable(objects["torso"]) or hasattr(objects["torso"], "weights")
    ):
        raise UsageError("torso must be a function from the observation spec to a Keras model.")
    names = {name: importing.name_of(function) for name, function in objects.items()}
    for name in _MAY_HOLD_OBJECTS:
        if isinstance(settings.get(name), Mapping):
            objects[name] = parse_mapping(name, settings[name])
    if isinstance(config_file, str | os.PathLike):
        config_file = read_config(Path(config_file).expanduser(), SCHEMA)
    keywords = Layer(SCHEMA.parse_all({**settings, **names}))
    return _Request([config_file, keywords] if config_file else [keywords], objects)


def _fingerprints(objects: dict[str, Any], recorded: dict[str, Any]) -> dict[str, str]:
    unnamed = [name for name in objects if importing.UNIMPORTABLE in str(recorded[name])]
    return {name: fingerprint(objects[name]) for name in unnamed}


def _fitting_agent(agent: str, interface: Interface) -> str:
    fitting = [name for name, one in AGENTS.items() if isinstance(interface.actions, one.actions)]
    if agent == AUTO:
        return next(name for name in fitting if name == AGENTS[name].recommended)
    if agent not in fitting:
        raise UsageError(
            f"{agent} cannot act in {interface.actions.space}. These agents can: "
            f"{', '.join(fitting)}."
        )
    return agent


def _warm_start_settings(given: dict[str, Any]) -> dict[str, Any]:
    source = given.get("init_from")
    return settings_behind(Path(source).expanduser(), SCHEMA) if source else {}


def _chosen(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    agent = {"agent": config.agent} if given["agent"] == AUTO else {}
    return agent | chosen_for_the_task(config, given)


def _evaluation_recipe(
    training: recipes.Recipe, given: dict[str, Any], interface: Interface
) -> recipes.Recipe:
    recipe = training
    if given.get("eval_env"):
        recipe = recipes.find_like(given["eval_env"], dataclasses.asdict(training.preprocessing))
    if given.get("eval_env_kwargs") is not None:
        recipe = dataclasses.replace(recipe, kwargs=given["eval_env_kwargs"])
    if recipe is not training:
        with contextlib.closing(recipe.make()) as probe:
            interface.check_env(probe, recipe.name)
    return recipe


def _task(interface: Interface, is_atari: bool = False, limit: int | None = None) -> Task:
    observations = interface.observations
    kind = "atari" if is_atari else "image" if observations.is_image else "vector"
    has_only_categories = all(leaf.categories for leaf in observations.leaves)
    return Task(kind, has_only_categories, interface.actions.size, limit)


def _own_torso(config: Config, objects: dict[str, Any]) -> Callable[..., Any] | None:
    if config.torso in BUILT_IN_TORSOS:
        return None
    return objects.get("torso") or importing.import_callable(config.torso, "The torso")


def _device_used(recorded: str, layers: list[Layer]) -> str | None:
    return None if "execution" in layers[-1].values else recorded


def _fitting_in_memory(plan: Plan) -> Plan:
    refuse_if_too_large(plan.config.replay_capacity, plan.replay_bytes)
    return plan
