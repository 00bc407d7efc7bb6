"""Which runs a sweep makes: a whole grid, or those that a search proposes."""

import contextlib
import itertools
import json
import statistics
import warnings
from typing import Any

from tfrl.common.errors import RunError, UsageError, import_extra
from tfrl.common.seeding import derive_seed
from tfrl.config.files import config_text, read_config
from tfrl.envs.factory import find_env
from tfrl.storage import atomic, migrations
from tfrl.storage.folder import folder_name
from tfrl.sweeping.runner import Runner
from tfrl.sweeping.sweep import FAILED, FINISHED, PRUNED, Sweep
from tfrl.training.config import SCHEMA
from tfrl.training.plan import Plan

WINNER_FOLDER, WINNER_CONFIG = "winner", "winner.yaml"
_TRIALS_BEFORE_PRUNING = 3
_EPISODES_TO_COMPARE = 10
_TRIALS_AT_RANDOM = 6


class Grid:
    """Every agent on every environment with every seed."""

    def __init__(self, sweep: Sweep) -> None:
        """A pair that cannot run fails alone, unless no pair can."""
        self._seeds = sweep.seeds
        self._pairs: dict[str, Plan | Exception] = {}
        for env, agent in itertools.product(sweep.envs, sweep.agents):
            name = folder_name(agent, find_env(env).name)
            if name in self._pairs:
                raise UsageError(f"--envs names {env} twice. Remove the repeat.")
            try:
                self._pairs[name] = sweep.plan(agent=agent, env=env)
            except (UsageError, RunError) as error:
                self._pairs[name] = error
        faults = [pair for pair in self._pairs.values() if isinstance(pair, Exception)]
        if len(faults) == len(self._pairs):
            raise faults[0]

    def run(self, runner: Runner) -> bool:
        """Returns whether every run finished."""
        among = len(self._seeds) * sum(isinstance(pair, Plan) for pair in self._pairs.values())
        # Seed by seed, so that a sweep that is cut short still compares like with like.
        for seed, (name, pair) in itertools.product(self._seeds, self._pairs.items()):
            if isinstance(pair, Plan):
                runner.add(_run_name(name, seed), pair.with_settings(seed=seed), among)
            else:
                runner.record(_run_name(name, seed), FAILED, str(pair))
        runner.finish()
        return all([_print_scores(runner, name, self._seeds) for name in self._pairs])


class Search:
    """A search with Optuna, which ends by training its winner on seeds that it has not seen.

    The study lives in memory. A resume rebuilds it from `sweep.json` and the runs' own logs.
    """

    def __init__(self, sweep: Sweep) -> None:
        self._sweep = sweep
        # One point of the space checks the other settings at the start.
        point = {n: x[0] if isinstance(x, list) else x["high"] for n, x in sweep.space.items()}
        # A curve then falls as its run comes to keep them, so only the delivered policy can tell.
        self._has_constraints = bool(self._plan(point).constraints)
        self._optuna = optuna = import_extra("optuna", "A search", "cluster")
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self._distributions = {name: self._distribution(one) for name, one in sweep.space.items()}
        # A resumed sampler must not draw its first points again.
        seed = derive_seed(sweep.seeds[0], "search", len(sweep.candidates))
        self._study = optuna.create_study(
            direction="maximize",
            sampler=optuna.samplers.TPESampler(n_startup_trials=_TRIALS_AT_RANDOM, seed=seed),
            pruner=optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=1),
        )
        self._open: dict[Any, int] = {}  # Each trial's count of reported evaluations.

    def run(self, runner: Runner) -> bool:
        """Returns whether the winner's every run finished."""
        sweep = self._sweep
        for candidate in list(sweep.candidates):
            self._study.enqueue_trial({n: self._encode(n, v) for n, v in candidate.items()})
            self._begin(runner)
        while self._open or len(sweep.candidates) < sweep.trials:
            for trial in list(self._open):
                self._follow(runner, trial)
            while runner.has_room and len(sweep.candidates) < sweep.trials:
                self._begin(runner)
            runner.poll()
        return self._confirm_winner(runner)

    def _begin(self, runner: Runner) -> None:
        sweep, trial = self._sweep, self._study.ask(self._distributions)
        is_new = trial.number == len(sweep.candidates)
        if is_new:
            sweep.candidates.append({n: self._decode(n, v) for n, v in trial.params.items()})
            sweep.write(runner.folder)
            runner.say(f"{_group(trial.number)} tries {_shown(sweep.candidates[-1])}")
        self._open[trial] = 0
        names = self._runs(trial)
        if {sweep.outcomes.get(name) for name in names} & {FAILED, PRUNED}:
            self._follow(runner, trial)
            return
        try:
            plan = self._plan(sweep.candidates[trial.number])
        except (UsageError, RunError) as error:
            runner.record(names[0], FAILED, str(error))
            return
        for name, seed in zip(names, sweep.seeds, strict=True):
            runner.add(name, plan.with_settings(seed=seed), sweep.trials * len(names))

    def _follow(self, runner: Runner, trial: Any) -> None:
        """A candidate's score is the mean over its seeds, as far as all have been evaluated."""
        names, states = self._runs(trial), self._optuna.trial.TrialState
        curves = [runner.scores(name) for name in names]
        means = [statistics.fmean(scores) for scores in zip(*curves, strict=False)]
        for index in range(self._open[trial], len(means)):
            trial.report(means[index], index)
        has_news, self._open[trial] = len(means) > self._open[trial], len(means)
        outcomes = {self._sweep.outcomes.get(name) for name in names}
        may_prune = self._sweep.prune and not self._has_constraints
        if outcomes == {FINISHED}:
            scores: Any = [curve[-1] for curve in curves]
            scores = map(runner.final_score, names) if self._has_constraints else scores
            trial.set_user_attr("shortfall", statistics.fmean(map(runner.shortfall, names)))
            self._study.tell(trial, statistics.fmean(scores))
        elif outcomes - {FINISHED, None} or (may_prune and has_news and trial.should_prune()):
            for name in names:
                runner.prune(name)
            self._study.tell(trial, state=states.FAIL if FAILED in outcomes else states.PRUNED)
        else:
            return
        del self._open[trial]

    def _confirm_winner(self, runner: Runner) -> bool:
        """The winner's own score is the highest of many noisy ones, and so too high."""
        sweep = self._sweep
        if not (done := self._study.get_trials(states=[self._optuna.trial.TrialState.COMPLETE])):
            raise RunError("No trial finished, so the search has no winner. See the causes above.")
        best = min(done, key=lambda trial: (trial.user_attrs["shortfall"], -trial.value))
        candidate = sweep.candidates[best.number]
        plan = self._plan(candidate)
        self._write_winner(runner, candidate)
        print(f"{_group(best.number)} wins with {best.value:.1f}: {_shown(candidate)}")
        group = f"{WINNER_FOLDER}/{_group(best.number)}"
        for seed in sweep.final_seeds:
            own = plan.with_settings(seed=seed)
            runner.add(_run_name(group, seed), own, len(sweep.final_seeds))
        runner.finish()
        return _print_scores(runner, group, sweep.final_seeds)

    def _write_winner(self, runner: Runner, candidate: dict[str, Any]) -> None:
        """A file with a comment, or with no candidate's settings, has been edited by its user."""

        def is_ours(content: bytes) -> bool:
            for earlier in self._sweep.candidates:
                with contextlib.suppress(UsageError, RunError):
                    settings = migrations.config_file(read_config(path, SCHEMA)).values
                    if b"#" not in content and settings == SCHEMA.parse_all(self._chosen(earlier)):
                        return True
            return False

        path = runner.folder / WINNER_CONFIG
        try:
            atomic.write_file(
                path, config_text(self._chosen(candidate), {}).encode(), atomic.file_if(is_ours)
            )
        except UsageError as error:
            warnings.warn(f"{error} Then resume, to have the winner's settings.", stacklevel=1)

    def _chosen(self, candidate: dict[str, Any]) -> dict[str, Any]:
        sweep = self._sweep
        chosen = {"agent", "env", *sweep.file_settings, *sweep.flag_settings, *candidate} - {"seed"}
        settings = self._plan(candidate).config.as_dict()
        return {name: value for name, value in settings.items() if name in chosen}

    def _plan(self, candidate: dict[str, Any]) -> Plan:
        sweep = self._sweep
        named = {"env": sweep.envs[0]} | ({"agent": sweep.agents[0]} if sweep.agents else {})
        plan = sweep.plan(**named | SCHEMA.parse_all(candidate))
        # Candidates are compared by their evaluations, so all must play the same episodes.
        return plan.with_settings(eval_episodes=plan.config.eval_episodes or _EPISODES_TO_COMPARE)

    def _runs(self, trial: Any) -> list[str]:
        return [_run_name(_group(trial.number), seed) for seed in self._sweep.seeds]

    def _distribution(self, dimension: Any) -> Any:
        kinds = self._optuna.distributions
        if isinstance(dimension, list):  # Optuna's choices must be scalars.
            return kinds.CategoricalDistribution([json.dumps(choice) for choice in dimension])
        is_whole = isinstance(dimension["low"], int)
        return (kinds.IntDistribution if is_whole else kinds.FloatDistribution)(**dimension)

    def _encode(self, name: str, value: Any) -> Any:
        return json.dumps(value) if isinstance(self._sweep.space[name], list) else value

    def _decode(self, name: str, value: Any) -> Any:
        return json.loads(value) if isinstance(self._sweep.space[name], list) else value


def _group(number: int) -> str:
    return f"trial{number:03}"


def _shown(candidate: dict[str, Any]) -> str:
    values = {name: f"{v:.3g}" if isinstance(v, float) else v for name, v in candidate.items()}
    return ", ".join(f"{name}={value}" for name, value in values.items())


def _run_name(group: str, seed: int) -> str:
    return f"{group}-seed{seed}"


def _print_scores(runner: Runner, group: str, seeds: list[int]) -> bool:
    """Returns whether every seed has a score."""
    names = [_run_name(group, seed) for seed in seeds]
    outcomes = runner.sweep.outcomes
    scores = {name: runner.final_score(name) for name in names if outcomes[name] == FINISHED}
    shown = [outcomes[x] if scores.get(x) is None else f"{scores[x]:.1f}" for x in names]
    shown = [
        x + " (misses a constraint)" * (runner.shortfall(name) > 0)
        for x, name in zip(shown, names, strict=True)
    ]
    found = [score for score in scores.values() if score is not None]
    mean = f" (mean {statistics.fmean(found):.1f})" if len(found) == len(names) else ""
    print(f"{group}, delivered policy by seed: {', '.join(shown)}{mean}")
    return bool(mean)
