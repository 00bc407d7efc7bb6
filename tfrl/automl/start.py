"""Where `fit` and `train` begin: it sees whether they ask for a race, and sets one up."""

import contextlib
import os
from collections.abc import Mapping, Sequence
from typing import Any

from tfrl.automl import lanes
from tfrl.automl.candidates import field_for
from tfrl.automl.race import CANDIDATES, Race, State
from tfrl.common import clock
from tfrl.common.importing import UNIMPORTABLE
from tfrl.common.process import available_cores, machine_bytes
from tfrl.common.terminal import say
from tfrl.config.fields import AUTO
from tfrl.config.files import Layer, merged
from tfrl.distributed.cluster import Tasks, connected
from tfrl.evaluation.verdict import summarize
from tfrl.storage.csv_logs import EVALUATIONS, read_table
from tfrl.storage.folder import RunFolder
from tfrl.training import budget
from tfrl.training.config import applicable
from tfrl.training.plan import Plan
from tfrl.training.request import ConfigFile, Request, read_request
from tfrl.training.resolve import open_plan
from tfrl.training.run import Result, find_run, train
from tfrl.training.signals import StopSignals
from tfrl.training.teachers import with_the_rule
from tfrl.training.trainer import Callback

_ON_ONE_CORE = {"threads": 1, "overlap": False, "device": "cpu"}
_LOADED_BY_NAME = ("baseline", "init_from", "opponents")


def train_or_race(
    settings: Mapping[str, Any],
    config_file: ConfigFile,
    logdir: str | os.PathLike[str] | None,
    resume: bool,
    signals: StopSignals,
    *,
    progress: bool = False,
    callbacks: Sequence[Callback] = (),
    address: str | None = None,
    began: float | None = None,
) -> Result:
    """As `train`. Until a race is over, its folder's `config.yaml` has the agent `auto`."""
    began = clock.now() if began is None else began
    options: Any = dict(progress=progress, callbacks=callbacks, began=began)
    folder, stored = find_run(logdir, resume, is_described=bool(settings or config_file))
    request = read_request(settings, config_file)
    given = merged(request.layers)
    asks_for_a_race = given.get("agent") == AUTO and given.get("time_budget") and given.get("env")
    if folder and stored and stored.values["agent"] != AUTO:
        board = (folder.summary() or {}).get("leaderboard")
        if board and asks_for_a_race:  # The same call again. The winner has had its own settings.
            kept = applicable(stored.values["agent"], _as_keywords(request))
            settings = {x: kept[x] for x in kept if x in request.objects and x != "init_from"}
            config_file = None
        result = train(settings, config_file, logdir, True, signals, address=address, **options)
        if asks_for_a_race and not board:
            board = [_alone(result, clock.now() - began)]
        return _with_a_leaderboard(result, board) if board else result
    if not (stored or asks_for_a_race):
        return train(settings, config_file, logdir, resume, signals, address=address, **options)

    if stored:
        request = request._replace(layers=[stored, *request.layers])
    keywords = _as_keywords(request)
    defaults = {name: x for layer in request.layers for name, x in layer.defaults.items()}
    with contextlib.ExitStack() as parts:
        if folder and stored:
            state = State.read(parts.enter_context(folder.claimed()).path)
        with open_plan(keywords, Layer({}, defaults=defaults)) as (plan, probed, _):
            plan, costs = budget.measured(plan, None if stored else probed, plan.config.time_budget)
        if plan.teacher is not None:  # A candidate that imitates another is compared with it too.
            names = plan.config.baseline
            keywords["baseline"] = with_the_rule(
                keywords.get("baseline", names), names, plan.teacher
            )
        seconds, tasks = plan.config.time_budget, None
        is_portable = not callbacks and _has_copies(plan) and lanes.can_be_sent(keywords)
        if address and not plan.config.num_actors:
            tasks = Tasks(parts.enter_context(connected(address, "--address")))
        count = min(available_cores(), max(1, machine_bytes() // lanes.BYTES_PER_LANE))
        count = (tasks.total("CPU") if tasks else count) if is_portable else 1

        if stored:
            state.field.lanes = min(state.field.lanes, count)
            seconds = min(seconds, state.seconds * (1 - state.share_done))
        else:
            whole = budget.Budget(seconds, began + seconds)
            plan = budget.with_bounded_episodes(plan, costs, whole)
            budget.refuse_if_too_short(plan, costs.within(plan), whole)
            field = field_for(plan, costs.within(plan), keywords, seconds, count)
            if [one.settings for one in field.candidates] == [{"agent": plan.config.agent}]:
                options["address"] = None if tasks else address
                result = train(settings, config_file, logdir, resume, signals, **options)
                return _with_a_leaderboard(result, [_alone(result, clock.now() - began)])
            shared = {"eval_max_episode_steps": plan.config.eval_max_episode_steps}
            shared |= _ON_ONE_CORE if field.lanes > 1 else {}
            state = State(field, seconds, shared, [one.name for one in field.first_round()])
            folder = folder or RunFolder.new(AUTO, plan.task_name)
            parts.enter_context(folder.claimed()).refuse_unless_free()
            state.write(folder.path)
            recorded = {name: list(x) if type(x) is tuple else x for name, x in given.items()}
            folder.write_config({"seed": plan.config.seed} | recorded, plan.notes())

        assert folder
        folder.remove_summary()
        if progress:
            say(_announcement(plan, state, seconds, folder))
        race = Race(
            plan, keywords, defaults, state, folder, signals, (began, began + seconds), progress
        )
        where: lanes.Lanes = lanes.OwnLane(signals, callbacks, race.tick)
        if is_portable and count > 1:
            where = lanes.ClusterLanes(tasks) if tasks else lanes.ProcessLanes()
        signals.defer()
        return race.run(where) or _paused(plan, state, folder, progress)


def _as_keywords(request: Request) -> dict[str, Any]:
    """A policy or a rule goes by its name where it has one, which another process can load."""
    values = merged(request.layers)
    named = [x for x in _LOADED_BY_NAME if UNIMPORTABLE not in str(values.get(x))]
    return values | {name: x for name, x in request.objects.items() if name not in named}


def _has_copies(plan: Plan) -> bool:
    """Copies that share state keep apart in separate processes."""
    factories = [x for x in (plan.factory, plan.eval_factory) if x]
    is_lone = plan.traits.why_lone and not plan.traits.shares_state
    return not is_lone and all(factory.has_copies for factory in factories)


def _alone(result: Result, seconds: float) -> dict[str, Any]:
    summary, rows = result.summary, read_table(result.logdir / EVALUATIONS)
    scores = {row["step"]: row["mean_return"] for row in rows}
    entry = {"name": summary["agent"], "steps": summary["step"], "seconds": round(seconds, 1)}
    return entry | {"mean_return": scores.get(summary["delivered_step"])}


def _with_a_leaderboard(result: Result, board: list[dict[str, Any]]) -> Result:
    summary = RunFolder(result.logdir).write_summary(result.summary | {"leaderboard": board})
    return result._replace(summary=summary)


def _announcement(plan: Plan, state: State, seconds: float, folder: RunFolder) -> str:
    first = next(iter(state.field.candidates))
    cores = max(state.field.lanes, first.settings.get("env_workers", 0))
    verb = "Racing" if len(state.field.candidates) > 1 else "Training"
    doing = f"{'Resuming the race of' if state.rounds_done else verb} {', '.join(state.entrants)}"
    where = (
        f"for {clock.as_duration(seconds)}, on {cores} core{'s' * (cores > 1)}, in {folder.path}"
    )
    read = [line for line in plan.describe() if not line.startswith("Chosen")]
    return "\n".join([f"{doing} on {plan.task_name} {where}", *read])


def _paused(plan: Plan, state: State, folder: RunFolder, progress: bool) -> Result:
    if progress:
        say(f"The race is paused. tfrl.export takes each run in {folder.path / CANDIDATES}.")
    facts = {"agent": AUTO, "env": plan.config.env, "device": None, "delivered_step": None}
    facts |= {"step": max(one.steps for one in state.field.candidates), "baseline": "none"}
    summary = folder.write_summary(summarize(facts, "signal", None, []))
    return Result(folder.path, plan.config, summary)
