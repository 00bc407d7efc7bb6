"""Puts a run together, and carries it out. Nothing is written until nothing can be refused."""

import contextlib
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from tfrl.common import clock
from tfrl.common.errors import Diverged, RunError, UsageError, WeightsDoNotFit
from tfrl.common.terminal import say, silence
from tfrl.config.files import Layer, merged
from tfrl.distributed.actors import ActorPool
from tfrl.distributed.cluster import connected
from tfrl.envs.goals import Goals
from tfrl.envs.probe import ProbedEnv
from tfrl.envs.random_play import RandomPlayer
from tfrl.envs.validation import EnvFault
from tfrl.envs.workers import open_envs
from tfrl.evaluation.episodes import Evaluator
from tfrl.evaluation.verdict import Summary
from tfrl.storage.exports import RunExports
from tfrl.storage.folder import RunFolder
from tfrl.storage.logs import Logs
from tfrl.training.budget import (
    Budget,
    Costs,
    Stopwatch,
    Trial,
    fitted,
    measured,
    refuse_if_too_short,
    with_bounded_episodes,
)
from tfrl.training.callbacks.checkpoint import Checkpoint
from tfrl.training.callbacks.curves import Curves
from tfrl.training.callbacks.deadline import Deadline
from tfrl.training.callbacks.delivery import Delivery
from tfrl.training.callbacks.export import Export
from tfrl.training.callbacks.extremes import KEPT, Extremes
from tfrl.training.callbacks.imitation import Imitating
from tfrl.training.callbacks.profiler import Profiler
from tfrl.training.callbacks.progress_bar import ProgressBar
from tfrl.training.callbacks.steering import Steering
from tfrl.training.callbacks.stopping import Stopping
from tfrl.training.callbacks.validation import Validation
from tfrl.training.callbacks.verdict import Verdict
from tfrl.training.collectors import (
    ActorCollector,
    Collector,
    DatasetCollector,
    GraphCollector,
    LocalCollector,
)
from tfrl.training.config import SCHEMA, Config
from tfrl.training.generations import GenerationCollector, surveyed
from tfrl.training.plan import Plan
from tfrl.training.request import ConfigFile, read_request
from tfrl.training.resolve import open_plan
from tfrl.training.settings import LoopSettings
from tfrl.training.signals import StopSignals
from tfrl.training.startup import open_logs, start_agent, start_device
from tfrl.training.stored_plans import check_resume
from tfrl.training.trainer import Callback, Trainer
from tfrl.training.turns import NegamaxCollector, TurnCollector

if TYPE_CHECKING:
    from tfrl.agents.agent import LearningAgent


class Result(NamedTuple):
    logdir: Path
    config: Config
    summary: Summary

    @property
    def is_finished(self) -> bool:
        return self.summary["stop_reason"] in ("steps", "stop_at_return")


def train(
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
    budget: Budget | None = None,
) -> Result:
    """Starts or resumes a run, and trains until it is finished or stopped.

    A `time_budget` counts from when the call `began`, unless the caller gives the whole `budget`.
    """
    began = clock.now() if began is None else began
    options = progress, callbacks, address, began, budget
    try:
        return _train(settings, config_file, logdir, resume, signals, *options)
    except WeightsDoNotFit:  # Only the built networks show that, and nothing is written before.
        given = merged(read_request(settings, config_file).layers)
        if not (given.get("init_from") and given.get("env")) or given.get("imitate") is not None:
            raise
    return _train({**settings, "imitate": True}, config_file, logdir, resume, signals, *options)


def _train(
    settings: Mapping[str, Any],
    config_file: ConfigFile,
    logdir: str | os.PathLike[str] | None,
    resume: bool,
    signals: StopSignals,
    progress: bool,
    callbacks: Sequence[Callback],
    address: str | None,
    began: float,
    budget: Budget | None,
) -> Result:
    folder, stored = find_run(logdir, resume, is_described=bool(settings or config_file))
    with contextlib.ExitStack() as parts:
        plan, probed, for_evaluation = parts.enter_context(open_plan(settings, config_file, stored))
        if address and not plan.config.num_actors:
            raise UsageError(
                "--address has no effect without --num_actors, or auto with a --time_budget. "
                "Remove it."
            )
        saved = None
        if folder and stored:
            saved = parts.enter_context(folder.claimed()).checkpoint_to_resume(stored.values)
        if saved:
            check_resume(saved, plan)

        # These may be refused, so they come before TensorFlow's slow import.
        ray = None
        if probed and plan.config.num_actors:
            ray = parts.enter_context(connected(address, "num_actors"))
        timed = None
        if plan.timing:
            seconds = plan.config.time_budget
            most_steps = plan.config.steps if stored else plan.timing.most_steps
            budget = budget or Budget(seconds, began + seconds, most_steps=most_steps)
            plan, costs = _in_its_budget(plan, probed, ray, budget)
            timed = budget, costs
        evaluator = None
        if for_evaluation:
            evaluator = Evaluator(for_evaluation, plan.evaluation)
            parts.callback(evaluator.close)

        plan, agent, collector_for = _start(_surveyed(plan, probed), probed, ray, saved, parts)
        folder = folder or RunFolder.new(plan.config.agent, plan.task_name)
        if not stored:  # Another run may have come and gone meanwhile.
            parts.enter_context(folder.claimed()).refuse_unless_free()
        parts.enter_context(_explaining_faults(agent, plan.config.env))
        logs = open_logs(plan, agent.steps, folder, saved and saved["logs"])
        parts.callback(logs.close)
        collector = collector_for(logs)
        if saved:
            collector.restore(saved["envs"], logs)

        if progress:
            say(_announcement(plan, agent.steps, folder))
        every, verdict = in_order(
            plan, folder, evaluator, callbacks, saved or {}, progress, timed, probed
        )
        trainer = Trainer(plan, agent, logs, collector, every, signals)
        signals.defer()
        with agent.model.device.scope():
            trainer.train()
        return Result(folder.path, trainer.plan.config, verdict.summary)


def _start(
    plan: Plan,
    probed: ProbedEnv | None,
    ray: Any,
    saved: dict[str, Any] | None,
    parts: contextlib.ExitStack,
) -> tuple[Plan, "LearningAgent", Callable[[Logs], Collector]]:
    """Opens the environments and builds the agent. Its collector has to wait for the logs."""
    envs = goals = None
    if probed and "env" in plan.agent.sampler.sources and not (ray or probed.graph):
        envs = open_envs(plan.environments, plan.config.num_envs, plan.config.env_workers, probed)
        parts.callback(envs.close)
    if probed and plan.config.hindsight:
        goals = _goals(plan, probed, parts)
    plan, agent = start_agent(plan, saved, goals)

    def collector_for(logs: Logs) -> Collector:
        if ray:
            started = saved["envs"][0]["actors_started"] if saved else 0
            pool = ActorPool(ray, agent, plan.config.num_actors, plan.actor, started)
            return ActorCollector(agent, parts.enter_context(contextlib.closing(pool)))
        if not (probed and "env" in plan.agent.sampler.sources):
            return DatasetCollector(agent)
        with agent.model.device.scope():
            if plan.agent.sampler.pace.plays_whole_episodes:
                own = saved["generations"] if saved else {}
                return GenerationCollector(agent, plan, envs, probed.graph, logs, own)
            if not envs:
                return _graph_collector(agent, plan, probed.graph, logs)
        of_a_game = NegamaxCollector if plan.config.negamax else TurnCollector
        kind = of_a_game if plan.lineup else LocalCollector
        return kind(agent, plan, envs, _is_shared(plan, probed))

    return plan, agent, collector_for


def _surveyed(plan: Plan, probed: ProbedEnv | None, seconds: float = math.inf) -> Plan:
    if not (probed and plan.agent.sampler.pace.plays_whole_episodes):
        return plan
    # A GraphEnv's first step would start TensorFlow with other threads.
    return surveyed(start_device(plan)[0] if probed.graph else plan, probed, seconds)


def _in_its_budget(
    plan: Plan, probed: ProbedEnv | None, ray: Any, budget: Budget
) -> tuple[Plan, Costs]:
    plan, costs = measured(plan, probed, budget.seconds)
    if not plan.following_steps:  # It is resumed.
        planned = {"planned": plan.expected_steps()} | plan.config.budget_steps
        return plan.with_settings(budget_steps=planned), costs.within(plan)
    plan = with_bounded_episodes(plan, costs, budget)
    costs, steps = costs.within(plan), []
    refuse_if_too_short(plan, costs, budget)

    def run_a_trial(trial: Plan) -> Trial:
        start_device(trial)
        with contextlib.ExitStack() as parts:
            began, stopwatch = clock.now(), Stopwatch(budget)
            trial, agent, collector_for = _start(trial, probed, ray, None, parts)
            parts.enter_context(_explaining_faults(agent, trial.config.env))
            logs = open_logs(trial, 0, None, None)
            first: list[Callback] = (
                [Imitating(probed, None)] if probed and trial.config.imitate else []
            )
            trainer = Trainer(trial, agent, logs, collector_for(logs), [*first, stopwatch])
            with agent.model.device.scope():
                known = costs.with_policy(trial, agent)
                trainer.train()
            steps.append(trainer.simulator_steps)
            return Trial(stopwatch.step, stopwatch.began - began + stopwatch.compiling / 3, known)

    plan = fitted(_surveyed(plan, probed, budget.seconds / 50), costs, budget, run_a_trial)
    return plan.having_played(sum(steps)), costs


def in_order(
    plan: Plan,
    folder: RunFolder,
    evaluator: Evaluator | None,
    users: Sequence[Callback],
    saved: dict[str, Any],
    progress: bool,
    timed: tuple[Budget, Costs] | None = None,
    probed: ProbedEnv | None = None,
) -> tuple[list[Callback], Verdict]:
    """A run's callbacks. Each sees what those above it have done at the same step."""
    settings, extremes = plan.config.take(LoopSettings), Extremes(plan, saved.get("extremes", {}))
    validation = (
        Validation(plan, evaluator, extremes, saved.get("validation", {})) if evaluator else None
    )
    exports, delivery = RunExports(folder.path, settings.keep_exports), Delivery(validation)
    imitating = (
        Imitating(probed, saved.get("imitation")) if probed and plan.config.imitate else None
    )
    steering = None
    if validation and plan.constraints:
        steering = Steering(plan, validation, saved.get("steering", {}))
    deadline = Deadline(*timed, folder, validation) if timed else None
    seconds_left = deadline.seconds_for_the_test if deadline else lambda: math.inf
    verdict = Verdict(folder, exports, delivery, validation, extremes, seconds_left)
    callbacks = [
        Curves(say if progress else silence),
        extremes,
        deadline,
        imitating,
        steering,
        validation,
        Stopping(settings),
        Export(exports, timed[0].seconds_between_exports if timed else 0),
        *users,
        delivery,
        Checkpoint(folder, settings, delivery, saved),
        Profiler(folder.path) if settings.profile else None,
        ProgressBar() if progress else None,
        verdict,
    ]
    return [callback for callback in callbacks if callback], verdict


def find_run(
    logdir: str | os.PathLike[str] | None, resume: bool, is_described: bool
) -> tuple[RunFolder | None, Layer | None]:
    """The folder, if one is named, and the settings of the run to resume, if it holds one."""
    if not logdir:
        if resume:
            raise UsageError("--resume needs the --logdir of the run to continue.")
        return None, None
    folder = RunFolder(Path(logdir).expanduser())
    stored = folder.stored_config(SCHEMA) if resume else None
    if not stored:
        folder.refuse_unless_free()
        if resume and not is_described:
            raise UsageError(f"{folder.path} holds no run to resume. Check --logdir.")
    return folder, stored


def _announcement(plan: Plan, step: int, folder: RunFolder) -> str:
    doing = f"Resuming at step {step:,}:" if step else "Training"
    task = f"{plan.config.agent} on {plan.task_name} for {plan.config.steps:,} steps"
    where = f"on the {str(plan.device_used).upper()}, in {folder.path}"
    return "\n".join([f"{doing} {task}, {where}", *plan.describe()])


def _graph_collector(agent: "LearningAgent", plan: Plan, simulator: Any, logs: Logs) -> Collector:
    from tfrl.graph_envs.vector import GraphCopies

    if GraphCollector.suits(plan, simulator):
        return GraphCollector(agent, plan, simulator, logs, KEPT)
    copies = GraphCopies(plan.environments, plan.config.num_envs, simulator)
    return LocalCollector(agent, plan, copies, is_shared=False)


def _is_shared(plan: Plan, probed: ProbedEnv) -> bool:
    """Whether evaluation plays in training's simulator. Another lone environment may drive it."""
    if probed.vector is not None:
        return plan.eval_factory is plan.factory
    return probed.lone is not None and plan.config.num_envs == 1 and not plan.config.env_workers


def _goals(plan: Plan, probed: ProbedEnv, parts: contextlib.ExitStack) -> Goals:
    """From a copy of their own, so that training's may be in other processes."""
    env: Any = probed.vector
    if env is None:
        env = parts.enter_context(contextlib.closing(probed.make()))
    goals = Goals(env, plan.interface.observations, plan.config.env)
    if probed.vector is None and probed.lone is None:  # Its rules may need a first reset.
        RandomPlayer(env, plan.interface, plan.config.env).next_move()
    return goals


@contextlib.contextmanager
def _explaining_faults(agent: "LearningAgent", env: str) -> Iterator[None]:
    try:
        yield
    except EnvFault as fault:
        raise RunError(f"At step {agent.steps}, {fault}") from fault.__cause__
    except Diverged as error:
        raise Diverged(error.args[0], error.args[1], env) from None
    except OSError as error:
        raise RunError(
            f"At step {agent.steps}, the run could not be written: {error}. Its last checkpoint "
            "is whole. Free some space or mend the folder, then resume."
        ) from None
