"""Resolves what a user asks for into a plan, before TensorFlow is imported."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from gymnasium import Space

from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import LONG_EPISODE, Task
from tfrl.common.errors import UsageError
from tfrl.config.fields import AUTO
from tfrl.config.files import Layer, merged
from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.datasets.reading import is_frame, read_dataset
from tfrl.envs.factory import EnvFactory, find_env, find_env_like
from tfrl.envs.games import NOBODY, SELF, Lineup, lineup_of
from tfrl.envs.probe import Probe, ProbedEnv, Traits, probe_for_a_policy
from tfrl.envs.settings import Preprocessing
from tfrl.evaluation.baselines import baseline_names, check_spaces, find_baselines
from tfrl.evaluation.episodes import find_constrained_keys, with_a_random_episode
from tfrl.evaluation.opponents import for_scoring, seated
from tfrl.experience.footprint import comfortable_capacity, refuse_if_too_large
from tfrl.experience.replay import Replay
from tfrl.spaces.interface import Interface, Spaces, spaces_of
from tfrl.spaces.settings import SpaceSettings
from tfrl.storage.csv_logs import COLUMNS
from tfrl.training.agent_choice import agent_for_the_sources, fitting_agent
from tfrl.training.config import (
    SCHEMA,
    Config,
    chosen_for_the_task,
    resolve,
    resolve_resumed,
    resolve_spaces,
)
from tfrl.training.duels import as_a_duel
from tfrl.training.plan import Plan, Timing
from tfrl.training.request import (
    ConfigFile,
    check_the_starts_torso,
    fingerprints_of,
    own_torso,
    read_request,
    warm_start_settings,
)
from tfrl.training.stored_plans import checked_digest, device_to_keep
from tfrl.training.teachers import (
    IMITATING,
    about_the_inputs,
    check_teacher,
    is_imitated,
    with_the_rule,
)

_SECONDS_PER_CHECKPOINT = 60  # Under a time budget.
# The gaps between rows are small beside their values' error, and in a team it starts fastest.
_ON_POLICY = "ppo"
_NEED_AN_ENV = ("stop_at_return", "eval_env", "eval_env_kwargs", "env_kwargs", "wrappers")


def plan_run(settings: Mapping[str, Any], config_file: ConfigFile) -> Plan:
    with open_plan(settings, config_file) as (plan, _, _):
        return plan


@contextlib.contextmanager
def open_plan(
    settings: Mapping[str, Any],
    config_file: ConfigFile,
    stored: Layer | None = None,
    default_agent: str | None = None,
) -> Iterator[tuple[Plan, ProbedEnv | None, ProbedEnv | None]]:
    """Gives the simulators for training and for evaluation too, since some open only once.

    `stored` holds the settings of the run that is being resumed, if one is.
    """
    layers, objects = read_request(settings, config_file)
    if default_agent:
        layers.insert(0, Layer({"agent": default_agent}))
    given = merged([stored, *layers] if stored else layers)
    if "agent" not in given:
        raise UsageError(f"Name an agent with --agent. Choose from: {', '.join([AUTO, *AGENTS])}.")
    fingerprints = (
        stored.notes.get("fingerprints", {}) if stored else fingerprints_of(objects, given)
    )
    source = {} if stored else warm_start_settings(given)
    reading = resolve_spaces([stored] if stored else layers, source)
    # A resumed run keeps its agent, whatever is recommended by now.
    wanted = stored.values["agent"] if stored and given["agent"] == AUTO else given["agent"]
    wanted = agent_for_the_sources(wanted, given)
    named, given = given, given | objects

    with contextlib.ExitStack() as parts:
        factory = eval_factory = probed = for_evaluation = interface = duel = None
        found: dict[str, Any] = {"agent": wanted}
        if given.get("env", "") != "":
            factory = factory_for(given)
            probe = parts.enter_context(contextlib.closing(Probe(factory)))
            found = {"env": factory.name}
            if lineup_of(probe.env) or given.get("players") or given.get("opponents"):
                probe.close()
                factory = seated(factory, given.get("opponents"))
                probe = parts.enter_context(contextlib.closing(Probe(factory)))
                found["opponents"] = factory.lineup.opponents
            is_a_team = found.get("opponents") == NOBODY
            wanted = _ON_POLICY if wanted == AUTO and (reading.pick_from or is_a_team) else wanted
            found["agent"] = fitting_agent(wanted, spaces_of(probe.env)[1])
            if found.get("opponents") == SELF and not stored:
                duel = as_a_duel(probe.env.unwrapped)
            if not stored and (channels := probe.env.metadata.get("channels")):
                layers.insert(0, Layer({}, defaults=SCHEMA.parse_all({"channels": channels})))
                reading = resolve_spaces(layers, source)
            interface = _interface_for(probe.env, found["agent"], reading, given)
            probed = probe.run(interface, wants_one=given.get("num_envs") == 1)
            interface = probed.interface
            algorithm, kind = AGENTS[found["agent"]], interface.observations.kind
            if is_a_team and kind == "vector":
                layers.insert(0, Layer({}, defaults=dict(algorithm.for_teams)))
            if duel and (duel.hides_nothing or given.get("negamax")) and kind != "image":
                layers.insert(0, Layer({}, defaults=dict(algorithm.for_duels)))
            found |= _copies_of(probed, given, stored)
            if not stored:
                found["action_mask"] = interface.is_masked
                probed.refuse_running_statistics()
            if factory.is_atari:
                found["sticky_actions"] = factory.preprocessing.sticky_actions
        if dataset := _dataset_for(found["agent"], given, reading, interface):
            interface = dataset.interface
            fingerprints = fingerprints | {"dataset": checked_digest(dataset, stored)}
        assert interface
        task = _task_of(
            interface, bool(factory and factory.is_atari), probed.time_limit if probed else None
        )
        task = dataclasses.replace(task, duel_moves=duel.moves if duel else 0)
        if stored:
            config = resolve_resumed(stored.values, layers, task, **found)
        else:
            if is_imitated(named, source, found["agent"]):
                found["imitate"], source = True, about_the_inputs(source)
                layers.insert(0, Layer({}, defaults=IMITATING))
                check_teacher(given["init_from"], Spaces(*spaces_of(probe.env)))
            else:
                check_the_starts_torso(named, source)
            config = resolve(layers, task, source, **found)
            if probed and _may_outlast_its_copies(probed, config, given | found):
                probed = with_a_random_episode(probed, config.steps)
                task = dataclasses.replace(task, random_episode=probed.traits.random_episode or 0)
                config = resolve(layers, task, source, **found)
            if config.negamax and not duel:
                raise UsageError(
                    "negamax needs two players who take turns, and whose rewards in a game add up "
                    "to 0. Remove it."
                )
        traits = probed.traits if probed else Traits()
        teacher = objects.get("init_from", config.init_from) if config.imitate else None
        compared = with_the_rule(objects.get("baseline", config.baseline), config.baseline, teacher)
        if teacher is not None:
            found["baseline"] = baseline_names(compared)
            config = config.replace(baseline=found["baseline"])
        baselines = find_baselines(compared)
        if probed:
            check_spaces(baselines, Spaces(*spaces_of(probe.env)))
        if factory:
            eval_factory, baselines = for_scoring(_evaluation_factory(factory, given), baselines)
            for_evaluation = probed
            if eval_factory is not factory:
                for_evaluation = parts.enter_context(
                    probe_for_a_policy(eval_factory, interface, False)
                )
        elif needs_one := [name for name in _NEED_AN_ENV if given.get(name) not in (None, (), {})]:
            raise UsageError(f"{needs_one[0]} needs --env. Remove it, or name an environment.")
        plan = Plan(
            config,
            interface,
            own_torso(config, objects),
            factory,
            eval_factory,
            fingerprints,
            device_to_keep(stored.notes.get("device_used", "cpu"), layers) if stored else None,
            baselines,
            {} if stored else _chosen(config, given),
            traits,
            dataset,
            for_evaluation.time_limit if for_evaluation else None,
            teacher=teacher,
        )
        # A file that has `budget_steps` repeats a run, so its `time_budget` has been spent.
        if config.time_budget and ("time_budget" in layers[-1].values or not config.budget_steps):
            rules = None if stored else functools.partial(_config_for, layers, task, source, found)
            most = config.steps if "steps" in merged(layers) else math.inf
            plan = dataclasses.replace(plan, timing=Timing(most, rules))
        for key in plan.info_keys:
            if any(key in columns for columns in (*COLUMNS.values(), traits.channels)):
                raise UsageError(f"info_keys: the logs already have a column '{key}'. Rename it.")
        if plan.constraints and probed and for_evaluation and not stored:
            both = {id(one): one for one in (probed, for_evaluation)}.values()
            plan = plan.having_played(sum(find_constrained_keys(x, plan.evaluation) for x in both))
        yield _fitting_in_memory(plan, given), probed, for_evaluation


def _may_outlast_its_copies(probed: ProbedEnv, config: Config, given: Mapping[str, Any]) -> bool:
    """Whether the number of copies is to follow from the length of an episode, which is unknown."""
    is_open = not ({"num_envs", "time_budget", "eval_max_episode_steps"} & given.keys())
    is_replayed = AGENTS[config.agent].sampler is Replay and config.observation_kind == "vector"
    return is_open and is_replayed and probed.time_limit is None and config.steps > LONG_EPISODE


def _config_for(
    layers: list[Layer], task: Task, source: dict[str, Any], found: dict[str, Any], steps: int
) -> Config:
    """For the steps that a time budget has room for, which may be very few or very many."""
    config, given = resolve(layers, task, source, **found, steps=steps), merged(layers)
    checkpoints = max(5, int(config.time_budget // _SECONDS_PER_CHECKPOINT))
    usual = {
        "warmup_steps": min(config.warmup_steps, steps // 5),
        "checkpoint_every_steps": max(1, steps // checkpoints),
    }
    return config.replace(**{name: x for name, x in usual.items() if name not in given})


def factory_for(given: Mapping[str, Any]) -> EnvFactory:
    preprocessing = {
        field.name: given.get(field.name) for field in dataclasses.fields(Preprocessing)
    }
    factory = find_env(
        given["env"], given.get("env_kwargs"), given.get("wrappers", ()), **preprocessing
    )
    return dataclasses.replace(factory, lineup=Lineup(given.get("players", ())))


def plan_own_loop(
    settings: Mapping[str, Any], config_file: ConfigFile, observations: Space, actions: Space
) -> Plan:
    layers, objects = read_request(settings, config_file)
    given = merged(layers)
    if given.get("num_envs", 1) != 1:
        raise UsageError("An Agent takes one stream of experience. Remove num_envs, or use fit.")
    if given.get("time_budget") and not given.get("budget_steps"):
        raise UsageError("An Agent goes on for as long as your loop does. Remove time_budget.")
    agent, source = fitting_agent(given["agent"], actions), warm_start_settings(given)
    if "env" not in AGENTS[agent].sampler.sources:
        raise UsageError(f"{agent} learns from a dataset alone. Use fit('{agent}', dataset=...).")
    is_imitated(given, source, agent)  # Refuses what has no weights to take.
    check_the_starts_torso(given, source)
    spaces = Spaces(observations, actions)
    interface = _interface_for(spaces, agent, resolve_spaces(layers, source), given)
    config = resolve(layers, _task_of(interface), source, agent=agent, num_envs=1)
    plan = Plan(config, interface, own_torso(config, objects), chosen=_chosen(config, given))
    return with_its_dataset(_fitting_in_memory(plan, given), settings)


def with_its_dataset(
    plan: Plan, settings: Mapping[str, Any], had_only_a_dataset: bool = False
) -> Plan:
    """For an agent in the user's own loop, whose demonstrations are read each time it is made."""
    config = plan.config
    # An agent that had no environment took its spaces from the data.
    interface = None if had_only_a_dataset else plan.interface
    given = config.as_dict() | {"dataset": settings.get("dataset", config.dataset)}
    if dataset := _dataset_for(config.agent, given, config.take(SpaceSettings), interface):
        named = dataclasses.replace(plan.interface, columns=dataset.interface.columns)
        return dataclasses.replace(plan, interface=named, dataset=dataset)
    return plan


def _dataset_for(
    agent: str, given: Mapping[str, Any], reading: SpaceSettings, interface: Interface | None
) -> Dataset | None:
    """`interface` is the environment's, if there is one."""
    sampler, source = AGENTS[agent].sampler, given.get("dataset")
    if not (is_frame(source) or source) or "dataset" not in sampler.sources:
        return None

    def of_the_data(observations: Space, actions: Space, choice: Sequence[str]) -> Interface:
        spaces = Spaces(observations, actions)
        found = _interface_for(spaces, agent, reading, {"actions": given.get("actions") or choice})
        return _without_sets(found)

    wanted = Wanted(interface and _without_sets(interface), of_the_data, sampler.needs_outcomes)
    return read_dataset(source, given.get("dataset_columns", {}), wanted)


def _without_sets(interface: Interface) -> Interface:
    if sets := interface.observations.sets:
        raise UsageError(f"A dataset cannot hold a set, as {sets[0].name} is. Remove one of them.")
    return interface


def _interface_for(
    env: Any, agent: str, reading: SpaceSettings, given: Mapping[str, Any]
) -> Interface:
    return Interface.of(env, reading, AGENTS[agent].actions, given.get("actions", ()))


def _copies_of(probed: ProbedEnv, given: Mapping[str, Any], stored: Layer | None) -> dict[str, Any]:
    """The `num_envs` that the simulator dictates, if it does."""
    name, why, vector = probed.factory.name, probed.traits.why_lone, probed.vector
    workers, asked = given.get("env_workers", 0), given.get("num_envs")
    if probed.graph and workers:
        warnings.warn("env_workers has no effect: a GraphEnv steps all at once.", stacklevel=1)
    if not probed.factory.has_copies and (workers or given.get("num_actors")):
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
        fix = "" if probed.factory.is_instance else f" env_workers={asked} gives each a process."
        warnings.warn(
            f"num_envs is {possible}, not {asked}: a process can have only one {name}, because "
            f"{why}.{fix}",
            stacklevel=1,
        )
    return {"num_envs": possible}


def _task_of(interface: Interface, is_atari: bool = False, limit: int | None = None) -> Task:
    observations = interface.observations
    has_only_categories = all(leaf.categories for leaf in observations.leaves)
    kind = "atari" if is_atari and observations.kind == "image" else observations.kind
    return Task(kind, has_only_categories, interface.actions.size, limit)


def _fitting_in_memory(plan: Plan, given: Mapping[str, Any]) -> Plan:
    capacity, needed = plan.config.replay_capacity, plan.replay_bytes
    storage = plan.agent.sampler.storage
    # Only replay's default may shrink: any other size decides what an update holds.
    if (name := storage.sized_by) != "replay_capacity" or name in given:
        refuse_if_too_large(name, getattr(plan.config, name), storage.copies * needed)
    elif (smaller := comfortable_capacity(capacity, needed)) < capacity:
        warnings.warn(
            f"The default replay_capacity of {capacity:,} would take {needed / 1e9:,.1f} GB, over "
            f"half of this machine's memory, so it is {smaller:,}.",
            stacklevel=1,
        )
        return plan.with_settings(replay_capacity=smaller)
    return plan


def _chosen(config: Config, given: dict[str, Any]) -> dict[str, Any]:
    agent = {"agent": config.agent} if given["agent"] == AUTO else {}
    return agent | chosen_for_the_task(config, given)


def _evaluation_factory(training: EnvFactory, given: dict[str, Any]) -> EnvFactory:
    factory = training
    if given.get("eval_env") not in (None, "", given["env"]):
        preprocessing = dataclasses.asdict(training.preprocessing)
        factory = find_env_like(given["eval_env"], preprocessing, training.wrappers)
    elif given.get("eval_env") and training.kwargs:
        factory = dataclasses.replace(factory, kwargs={})
    if given.get("eval_env_kwargs") is not None:
        factory = dataclasses.replace(factory, kwargs=given["eval_env_kwargs"])
    if factory is not training and training.lineup.seats:
        opponents = given.get("opponents") or training.lineup.opponents
        factory = dataclasses.replace(factory, lineup=training.lineup)
        factory = seated(factory, opponents, must_be_a_game=False)
    return factory
