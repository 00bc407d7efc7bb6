"""Makes the measurements of docs/reference/uncertainty.md, and draws the known truth.

python tools/uncertainty.py                  # everything
python tools/uncertainty.py truth cost       # some of: truth, deep_sea, intervals, cost
"""

import argparse
import importlib
import itertools
import re
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import tasks
import yaml
from common import joined, print_header, print_row
from gymnasium.wrappers import TransformReward

import tfrl

AGENTS = ("bayes_dqn", "dropout_dqn", "bootstrapped_dqn", "ensemble_dqn")
NOISE = np.array([0.1, 1.0])
INSIDE = np.linspace(-1, 1, 101, dtype=np.float32)[:, None]
OUTSIDE = np.concatenate([INSIDE - 6, INSIDE + 6])
EARLY_STEPS = 2_000
GUIDE = Path(__file__).parent.parent / "docs/own-environment.md"


def true_values(context: np.ndarray) -> np.ndarray:
    return np.concatenate([np.sin(2 * context), -0.5 * context], axis=-1)


class KnownTruth(gym.Env):
    """One step: a context from -1 to 1, and two actions with known values and known noise."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, (1,))
    action_space = gym.spaces.Discrete(2)

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        super().reset(seed=seed)
        self.context = self.np_random.uniform(-1, 1, 1).astype(np.float32)
        return self.context, {}

    def step(self, action: Any) -> Any:
        reward = self.np_random.normal(true_values(self.context)[action], NOISE[action])
        return self.context, reward, True, False, {}


def truth(options: argparse.Namespace) -> None:
    errors = "Error: mean, worst, worst for the better action"
    columns = "noise_std (0.1, 1)", errors, "q_std: early, final", "Outside / inside"
    print_header("Agent", "Seed", *columns, "90% coverage")
    shown = {}
    for agent in options.agents:
        for seed in options.seeds:
            with tempfile.TemporaryDirectory() as logdir:
                settings = dict(agent=agent, env=KnownTruth, seed=seed, logdir=logdir)
                settings |= options.settings
                early = tfrl.fit(**settings, callback=lambda now: now.step >= EARLY_STEPS)
                early_std = early.policy.predict(INSIDE)["q_std"].mean()
                policy = tfrl.fit(**settings, resume=True).policy
            shown.setdefault(agent, policy)
            inside, outside = policy.predict(INSIDE), policy.predict(OUTSIDE)
            error, std = np.abs(inside["q_values"] - true_values(INSIDE)), inside["q_std"]
            noise = joined(inside["noise_std"].mean(axis=0), ".3f") if "noise_std" in inside else ""
            better = error[np.arange(len(INSIDE)), true_values(INSIDE).argmax(axis=1)]
            cells = noise, joined((error.mean(), error.max(), better.max()), ".3f")
            cells += (
                joined((early_std, std.mean()), ".3f"),
                f"{outside['q_std'].mean() / std.mean():.1f}",
            )
            print_row((agent, seed, *cells, f"{np.mean(error < 1.645 * std):.0%}"))
    plot(shown, options.figure)


def plot(policies: dict[str, tfrl.Policy], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(3 * len(policies), 3), layout="constrained")
    context = np.linspace(-3, 3, 241, dtype=np.float32)[:, None]
    all_axes = figure.subplots(1, len(policies), sharey=True, squeeze=False)[0]
    for axes, (agent, policy) in zip(all_axes, policies.items(), strict=True):
        outputs = policy.predict(context)
        axes.axvspan(-1, 1, color="0.93")
        for action, noise in enumerate(NOISE):
            mean, margin = outputs["q_values"][:, action], 1.645 * outputs["q_std"][:, action]
            axes.plot(context, mean, f"C{action}", label=f"reward noise {noise:g}")
            axes.fill_between(
                context[:, 0], mean - margin, mean + margin, color=f"C{action}", alpha=0.25
            )
        axes.plot(INSIDE, true_values(INSIDE), "k:", linewidth=1)
        axes.set(title=agent, xlabel="context (trained on the grey part)", ylim=(-3, 3))
    all_axes[0].set_ylabel("q_values, 90% band from q_std")
    all_axes[0].legend(loc="upper left", frameon=False)
    figure.savefig(path, dpi=80)


def episodes_to_solve(
    agent: str, size: int, seed: int, factor: float = 1, **settings: Any
) -> int | None:
    """bsuite's rule: the first episode at which under 90% of all so far were bad."""
    limit = 10_000
    bad: list[float] = []
    solved: list[int] = []

    def watch(progress: tfrl.Progress) -> bool:
        for episode in progress.episodes:
            bad.append((bad[-1] if bad else 0) + episode["bad_episode"])
            if bad[-1] / len(bad) < 0.9 and len(bad) <= limit:
                solved.append(len(bad))
        return bool(solved)

    with tempfile.TemporaryDirectory() as logdir:
        task: dict[str, Any] = dict(env_kwargs={"size": size, "mapping_seed": seed})
        task |= dict(info_keys=["bad_episode"], baseline="none", calibration_episodes=0)
        task |= dict(wrappers=[lambda env: TransformReward(env, lambda reward: factor * reward)])
        budget = dict(steps=size * limit, eval_every_steps=0, checkpoint_every_steps=0)
        tfrl.fit(
            agent, "DeepSea", seed=seed, logdir=logdir, callback=watch, **task, **budget | settings
        )
    return solved[0] if solved else None


def deep_sea(options: argparse.Namespace) -> None:
    print_header("Agent", "Size", "Episodes to solve, by seed", "Seconds a run")
    for agent in options.agents if options.some_agents else (*AGENTS, "dqn"):
        for size in options.sizes:
            began = time.monotonic()
            episodes: list[int | None] = []
            for seed in options.seeds:
                if None not in episodes:  # A size counts only if every seed solves it.
                    episodes.append(
                        episodes_to_solve(agent, size, seed, options.factor, **options.settings)
                    )
            seconds = (time.monotonic() - began) / len(episodes)
            shown = ", ".join(str(count or "unsolved") for count in episodes)
            print_row((agent, size, shown, f"{seconds:.0f}"))
            if None in episodes:
                break


def past_the_limit(run: tfrl.Run, make: Any, limit: int, seed: int) -> list[np.ndarray]:
    """For each step before the limit: its real return, its value, and the ends of its interval."""
    envs, gamma, steps = [make() for _ in range(200)], run.config.gamma, []
    seen = [env.reset(seed=1000 * seed + index)[0] for index, env in enumerate(envs)]
    for _ in range(limit + round(8 / (1 - gamma))):
        outputs = run.policy.predict(seen)
        answers = map(lambda env, action: env.step(int(action))[:2], envs, outputs["action"])
        seen, rewards = map(list, zip(*answers, strict=True))
        ends = outputs["return_low"], outputs["return_high"]
        steps.append([rewards, outputs["q_values"].max(axis=1), *ends])
    table = np.array(steps, float)  # [steps, 4, episodes]
    for step in reversed(range(len(table) - 1)):
        table[step, 0] += gamma * table[step + 1, 0]
    return [table[:limit, column].ravel() for column in range(4)]


def _the_manuals_bakery(folder: Path) -> Any:
    folder.mkdir(parents=True, exist_ok=True)
    code = re.findall(r"(# bakery.py\n.*?)```", GUIDE.read_text("utf-8"), re.DOTALL)[0]
    (folder / "bakery.py").write_text(code, "utf-8")
    sys.path.insert(0, str(folder))
    return importlib.import_module("bakery").Bakery


def intervals(options: argparse.Namespace) -> None:
    known = {
        "bakery": ("bakery:Bakery", _the_manuals_bakery(options.folder), 28, 30_000),
        "stock": ("suite:stock", tasks.Stock, tasks.Stock.max_episode_steps, 100_000),
    }
    print_header("Agent", "Task", "Claimed", "Covered", "Width", "q_values over returns")
    for agent, task in itertools.product(options.agents, options.tasks):
        (env, make, limit, steps), rows = known[task], []
        for seed in options.seeds:
            logdir = options.folder / f"{agent}-{task}-intervals-{seed}"
            settings = dict(steps=steps, seed=seed, resume=True, progress=False, baseline="none")
            run = tfrl.fit(agent, env, logdir=logdir, **settings | options.settings)
            returns, values, low, high = past_the_limit(run, make, limit, seed)
            covered = np.mean((low <= returns) & (returns <= high))
            width = np.mean(high - low) / np.ptp(np.quantile(returns, [0.05, 0.95]))
            claimed = run.summary["intervals"]["coverage"]
            rows.append((claimed, covered, width, values.mean() / returns.mean()))
        print_row(
            (agent, task, *map(joined, zip(*rows, strict=True), (".0%", ".0%", ".2f", ".2f")))
        )


def cost(options: argparse.Namespace) -> None:
    print_header("Updates per call", "1 member (us)", "10 members (us)", "Ratio")
    for per_call in (1, 8):
        agents = [_filled_agent(members, per_call) for members in (1, 10)]
        rounds = [[_microseconds_per_update(agent) for agent in agents] for _ in range(5)]
        one, ten = map(statistics.median, zip(*rounds, strict=True))
        print_row((per_call, f"{one:.0f}", f"{ten:.0f}", f"{ten / one:.1f}"))


def _filled_agent(members: int, per_call: int) -> tfrl.Agent:
    observations, actions = gym.spaces.Box(-1, 1, (4,), seed=0), gym.spaces.Discrete(2, seed=0)
    sizes = dict(hidden_sizes=(50, 50), batch_size=64, updates_per_cycle=per_call)
    agent = tfrl.Agent("dqn", observations, actions, members=members, **sizes)
    for _ in range(500):
        step = observations.sample(), actions.sample(), 1.0, observations.sample()
        agent.observe(*step, terminated=False, learn=False)
    agent.learn(per_call)
    return agent


def _microseconds_per_update(agent: tfrl.Agent, updates: int = 800) -> float:
    began = time.perf_counter()
    agent.learn(updates)
    return (time.perf_counter() - began) / updates * 1e6


def main() -> None:
    parts = {part.__name__: part for part in (truth, deep_sea, intervals, cost)}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("parts", nargs="*", default=list(parts))
    parser.add_argument("--agents", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(1001, 1006))
    parser.add_argument("--sizes", nargs="+", type=int, default=[10, 20, 30])
    parser.add_argument("--factor", type=float, default=1, help="multiplies Deep Sea's rewards")
    parser.add_argument("--tasks", nargs="+", default=["bakery", "stock"], help="for intervals")
    parser.add_argument("--settings", type=yaml.safe_load, default={}, help="for every run")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--figure", type=Path, default=Path("known-truth.png"))
    options = parser.parse_args()
    options.some_agents, options.agents = bool(options.agents), options.agents or AGENTS
    for name in options.parts:
        parts[name](options)


if __name__ == "__main__":
    main()
