"""Checks what a user asks for, and makes a plan of it, before TensorFlow is imported."""

import contextlib
import dataclasses
import os
import types
import warnings
from collections.abc import Callable, Iterator, Mapping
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
from tfrl.envs.settings import Preprocessing
from tfrl.envs.simulator import Simulator, open_for_a_policy, open_simulator
from tfrl.experience.footprint import comfortable_capacity, refuse_if_too_large
from tfrl.networks.settings import BUILT_IN_TORSOS
from tfrl.spaces.action_spaces import actions_for
from tfrl.spaces.interface import Interface, spaces_of
from tfrl.spaces.settings import Reading
from tfrl.storage.log_reading import COLUMNS
from tfrl.storage.weights import settings_behind
from tfrl.training.config import (
    SCHEMA,
    Config,
    chosen_for_the_task,
    resolve,
    resolve_reading,
    resolve_resumed,
)
from tfrl.training.evaluation import find_baseline
from tfrl.training.plan import Plan

ConfigFile = str | Path | Layer | None  # Its path, or what has been read from it.
_MAY_BE_FUNCTIONS = ("env", "eval_env", "torso", "baseline")
_MAY_HOLD_OBJECTS = ("env_kwargs", "eval_env_kwargs")
_COPIES_OF_A_ROLLOUT = 10  # In the store, on its way to the device, and as floats.


class _Request(NamedTuple):
    layers: list[Layer]
    objects: dict[str, Any]  # By setting. In the layers, a name or a label stands in for each.


def plan_run(settings: Mapping[str, Any], config_file: ConfigFile) -> Plan:
    with open_plan(settings, config_file) as (plan, _, _):
        return plan


@contextlib.contextmanager
def open_plan(
    settings: Mapping[str, Any],
    config_file: ConfigFile,
    stored: Layer | None = None,
    default_agent: str | None = None,
) -> Iterator[tuple[Plan, Simulator, Simulator]]:
    """Gives the simulators for training and for evaluation too, since some open only once.

    `stored` holds the settings of the run that is being resumed, if one is.
    """
    layers, objects = _read(settings, config_file)
    if default_agent:
        layers.insert(0, Layer({"agent": default_agent}))
    given = merged([stored, *layers] if stored else layers)
    if "agent" not in given:
        raise UsageError(f"Name an agent with --agent. Choose from: {', '.join([AUTO, *AGENTS])}.")
    if not given.get("env"):
        raise UsageError("Name an environment with --env, such as --env=Pendulum.")
    fingerprints = stored.notes.get("fingerprints", {}) if stored else _fingerprints(objects, given)
    source = {} if stored else _warm_start_settings(given)
    reading = resolve_reading([stored] if stored else layers, source)
    # A resumed run keeps its agent, whatever is recommended by now.
    wanted = stored.values["agent"] if stored and given["agent"] == AUTO else given["agent"]
    given |= objects
    recipe = recipe_for(given)

    def interface_of(env: Any) -> Interface:
        return _interface(env, fitting_agent(wanted, spaces_of(env)[1]), reading, given)

    with contextlib.ExitStack() as parts:
        wants_one = given.get("num_envs") == 1
        simulator = parts.enter_context(open_simulator(recipe, interface_of, wants_one))
        interface = simulator.interface
        task = _task(interface, recipe.is_atari, simulator.time_limit)
        found: dict[str, Any] = _copies(simulator, given, stored)
        found |= {"env": recipe.name, "agent": fitting_agent(wanted, interface.actions.space)}
        if recipe.is_atari:
            found["sticky_actions"] = recipe.preprocessing.sticky_actions
        if stored:
            config = resolve_resumed(stored.values, layers, task.observation_kind, **found)
        else:
            config = resolve(layers, task, source, **found)
        for key in config.info_keys:
            if any(key in columns for columns in COLUMNS.values()):
                raise UsageError(f"info_keys: the logs already have a column '{key}'. Rename it.")
        eval_recipe, for_evaluation = _evaluation_recipe(recipe, given), simulator
        if eval_recipe is not recipe:
            for_evaluation = parts.enter_context(open_for_a_policy(eval_recipe, interface, False))
        plan = Plan(
            config,
            interface,
            _own_torso(config, objects),
            recipe,
            eval_recipe,
            fingerprints,
            _device_used(stored.notes.get("device_used", "cpu"), layers) if stored else None,
            find_baseline(objects.get("baseline", config.baseline)),
            {} if stored else _chosen(config, given),
            simulator.traits,
        )
        yield _fitting_in_memory(plan, given), simulator, for_evaluation


def recipe_for(given: Mapping[str, Any]) -> recipes.Recipe:
    preprocessing = {
        field.name: given.get(field.name) for field in dataclasses.fields(Preprocessing)
    }
    return recipes.find(
        given["env"], given.get("env_kwargs"), given.get("wrappers", ()), **preprocessing
    )


def plan_own_loop(
    settings: Mapping[str, Any], config_file: ConfigFile, observations: Space, actions: Space
) -> Plan:
    layers, objects = _read(settings, config_file)
    given = merged(layers)
    if given.get("num_envs", 1) != 1:
        raise UsageError("An Agent takes one stream of experience. Remove num_envs, or use fit.")
    agent, source = fitting_agent(given["agent"], actions), _warm_start_settings(given)
    spaces = types.SimpleNamespace(observation_space=observations, action_space=actions)
    interface = _interface(spaces, agent, resolve_reading(layers, source), given)
    config = resolve(layers, _task(interface), source, agent=agent, num_envs=1)
    plan = Plan(config, interface, _own_torso(config, objects), chosen=_chosen(config, given))
    return _fitting_in_memory(plan, given)


def plan_stored_agent(description: dict[str, Any], **changes: Any) -> Plan:
    """From `Plan.description`. A torso among `changes` stands in for the recorded one."""
    torso = changes.pop("torso", None)
    layers, objects = _read(changes, None)
    if torso is not None:
        is_named = isinstance(torso, str)
        objects["torso"] = importing.import_callable(torso, "The torso") if is_named else torso
    config = stored_config(description, layers)
    interface = Interface.from_record(description["record"], config.take(Reading))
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
    names = {name: recipes.name_of(function) for name, function in objects.items()}
    if settings.get("wrappers") and not isinstance(settings["wrappers"], str):
        objects["wrappers"] = settings["wrappers"]
    for name in _MAY_HOLD_OBJECTS:
        if isinstance(settings.get(name), Mapping):
            objects[name] = parse_mapping(name, settings[name])
    if isinstance(config_file, str | os.PathLike):
        config_file = read_config(Path(config_file).expanduser(), SCHEMA)
    keywords = Layer(SCHEMA.parse_all({**settings, **names}))
    return _Request([config_file, keywords] if config_file else [keywords], objects)


def _fingerprints(objects: dict[str, Any], recorded: dict[str, Any]) -> dict[str, str]:
    unnamed = [name for name in objects if importing.UNIMPORTABLE in str(recorded[name])]
    return {name: fingerprint(recipes.without_state(objects[name])) for name in unnamed}


def fitting_agents(space: Space) -> list[str]:
    actions_for(space)  # Explains a space that no agent can act in.
    return [name for name, algorithm in AGENTS.items() if algorithm.actions.cover(space)]


def fitting_agent(agent: str, space: Space) -> str:
    fitting = fitting_agents(space)
    if agent == AUTO:
        return next(name for name in fitting if name == AGENTS[name].recommended)
    if agent not in fitting:
        raise UsageError(f"{agent} cannot act in {space}. These agents can: {', '.join(fitting)}.")
    return agent


def _interface(env: Any, agent: str, reading: Reading, given: Mapping[str, Any]) -> Interface:
    return Interface.of(env, reading, AGENTS[agent].actions, given.get("actions", ()))


def _copies(simulator: Simulator, given: Mapping[str, Any], stored: Layer | None) -> dict[str, Any]:
    """The `num_envs` that the simulator dictates, if it does."""
    name, why, vector = simulator.recipe.name, simulator.traits.why_lone, simulator.vector
    workers, asked = given.get("env_workers", 0), given.get("num_envs")
    if simulator.recipe.is_instance and (workers or given.get("num_actors")):
        raise UsageError(
            "env_workers and num_actors make their own copies, so they need an id or a function "
            "that makes an environment, and not one that is already made."
        )
    if vector is not None and asked not in (None, vector.num_envs):
        raise UsageError(f"The VectorEnv has {vector.num_envs} environments. Remove num_envs.")
    if vector is not None:
        return {"num_envs": vector.num_envs}
    if not why:
        return {}
    possible = stored.values["num_envs"] if stored else workers or 1
    if asked not in (None, possible) and not stored:
        fix = "" if simulator.recipe.is_instance else f" env_workers={asked} gives each a process."
        warnings.warn(
            f"num_envs is {possible}, not {asked}: a process can have only one {name}, because "
            f"{why}.{fix}",
            stacklevel=1,
        )
    return {"num_envs": possible}


def _warm_start_settings(given: dict[str, Any]) -> dict[str, Any]:
    source = given.get("init_from")
    return settings_behind(Path(source).expanduser(), SCHEMA) if source else {}


def _chosen(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    agent = {"agent": config.agent} if given["agent"] == AUTO else {}
    return agent | chosen_for_the_task(config, given)


def _evaluation_recipe(training: recipes.Recipe, given: dict[str, Any]) -> recipes.Recipe:
    recipe = training
    if given.get("eval_env") not in (None, "", given["env"]):
        preprocessing = dataclasses.asdict(training.preprocessing)
        recipe = recipes.find_like(given["eval_env"], preprocessing, training.wrappers)
    elif given.get("eval_env") and training.kwargs:
        recipe = dataclasses.replace(recipe, kwargs={})
    if given.get("eval_env_kwargs") is not None:
        recipe = dataclasses.replace(recipe, kwargs=given["eval_env_kwargs"])
    return recipe


def _task(interface: Interface, is_atari: bool = False, limit: int | None = None) -> Task:
    observations = interface.observations
    has_only_categories = all(leaf.categories for leaf in observations.leaves)
    kind = "atari" if is_atari and observations.kind == "image" else observations.kind
    return Task(kind, has_only_categories, interface.actions.size, limit)


def _own_torso(config: Config, objects: dict[str, Any]) -> Callable[..., Any] | None:
    if config.torso in BUILT_IN_TORSOS:
        return None
    return objects.get("torso") or importing.import_callable(config.torso, "The torso")


def _device_used(recorded: str, layers: list[Layer]) -> str | None:
    return None if "execution" in layers[-1].values else recorded


def _fitting_in_memory(plan: Plan, given: Mapping[str, Any]) -> Plan:
    capacity, needed = plan.config.replay_capacity, plan.replay_bytes
    if plan.agent.experience.is_on_policy:
        refuse_if_too_large(
            "rollout_steps", plan.config.rollout_steps, _COPIES_OF_A_ROLLOUT * needed
        )
    elif "replay_capacity" in given:
        refuse_if_too_large("replay_capacity", capacity, needed)
    elif (smaller := comfortable_capacity(capacity, needed)) < capacity:
        warnings.warn(
            f"The default replay_capacity of {capacity:,} would take {needed / 1e9:,.1f} GB, over "
            f"half of this machine's memory, so it is {smaller:,}.",
            stacklevel=1,
        )
        return plan.with_settings(replay_capacity=smaller)
    return plan
