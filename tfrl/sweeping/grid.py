"""Every agent on every environment with every seed."""

import itertools
import statistics

from tfrl.common.errors import RunError, UsageError
from tfrl.envs.factory import find_env
from tfrl.storage.folder import folder_name
from tfrl.sweeping.record import FAILED, FINISHED, Sweep
from tfrl.sweeping.runner import Runner
from tfrl.training.plan import Plan


class Grid:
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
                runner.add(run_name(name, seed), pair.with_settings(seed=seed), among)
            else:
                runner.record(run_name(name, seed), FAILED, str(pair))
        runner.finish()
        return all([print_scores(runner, name, self._seeds) for name in self._pairs])


def run_name(group: str, seed: int) -> str:
    return f"{group}-seed{seed}"


def print_scores(runner: Runner, group: str, seeds: list[int]) -> bool:
    """Returns whether every seed has a score."""
    names = [run_name(group, seed) for seed in seeds]
    outcomes = runner.sweep.outcomes
    scores = {name: runner.scores(name)[-1:] for name in names if outcomes[name] == FINISHED}
    shown = [f"{scores[name][0]:.1f}" if scores.get(name) else outcomes[name] for name in names]
    found = list(itertools.chain(*scores.values()))
    mean = f" (mean {statistics.fmean(found):.1f})" if len(found) == len(names) else ""
    print(f"{group}, last policy by seed: {', '.join(shown)}{mean}")
    return bool(mean)
