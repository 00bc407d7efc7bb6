"""Measures what `auto` delivers in a given time, for docs/time-budget.md.

It needs 2 idle cores. What is finished is kept, so it can be stopped and started again.

    python tools/budgets.py                              # every table
    python tools/budgets.py optima --only Hoist Kiln --seeds 1001
    python tools/budgets.py optima --peers=runs/peers    # beside Stable-Baselines3
    python tools/budgets.py picture --output=docs/images/gap.png

`--peers` is an environment with stable-baselines3 and scipy, such as the one that benchmark.py
makes. The table `others` needs the packages that others.py names.
"""

import argparse
import functools
import importlib
import json
import os
import shutil
import statistics
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import optima
from common import command, joined, mean_return, print_header, print_row, run
from gymnasium.spaces import Box, Discrete
from scipy import optimize

import tfrl

TOOLS = Path(__file__).absolute().parent
FIVE = ("Stock", "Workshop", "Battery", "Reactor", "Heating")
RULES = {f"optima:{task.__name__}": f"optima:{task.__name__}_rule" for task in optima.TASKS}
OPTIMA = tuple(RULES)
RULES |= {f"tasks:{name}": f"tasks:{name.lower()}_rule" for name in FIVE}
STANDARD = ("LunarLander-v3", "Pendulum-v1", "Hopper-v5", "budgets:SlowStock")
PICTURED_SECONDS = (20, 40, 60, 120)
Rule = Callable[[Any], Any]


class SlowStock(gym.Wrapper):
    """Keeps a core busy for 10 ms at each step."""

    def __init__(self) -> None:
        super().__init__(named("tasks:Stock")())

    def step(self, action: Any) -> Any:
        end = time.thread_time() + 0.01
        while time.thread_time() < end:
            pass
        return self.env.step(action)


def named(name: str) -> Any:
    module, _, attribute = name.partition(":")
    if not attribute:
        return functools.partial(gym.make, name)
    return getattr(importlib.import_module(module), attribute)


def base_stock(levels: np.ndarray) -> Rule:
    """Each stage orders up to a level, counting the stages below it and what is on its way."""

    def rule(observation: np.ndarray) -> np.ndarray:
        orders = observation[3:].reshape(-1, 3)
        coming = [orders[-lead:, stage].sum() for stage, lead in enumerate((3, 5, 10))]
        wanted = levels - np.cumsum(observation[:3] + coming)
        return np.clip(wanted, 0, [100, 90, 80]).round().astype(np.int16)

    return rule


def constant(orders: np.ndarray) -> Rule:
    return lambda _: np.clip(orders, 0, [100, 90, 80]).round().astype(np.int16)


def p_controller(gains: np.ndarray) -> Rule:
    """With the voltage that holds the motor's speed as an offset."""
    return lambda seen: np.clip(gains[0] * (seen[1] - seen[0][2]) + gains[1], -1, 1)


TUNED = {
    "others:supply_chain": {constant: (15, 15, 15), base_stock: (80, 180, 350)},
    "others:motor": {p_controller: (0.5, 0.25)},
}


class Study:
    def __init__(self, options: argparse.Namespace) -> None:
        self._options, self._seeds, self._seconds = options, options.seeds, options.seconds

    def optima(self) -> None:
        peers = ("SB3 PPO", "SB3 DQN or SAC") if self._options.peers else ()
        print_header("Gap to the optimum, %", "Rule", "`auto`", *peers, "Winners", "Seconds")
        means = []
        for env in self._chosen(OPTIMA):
            runs, space = self._runs(env, self._seconds), named(env)().action_space
            gaps = self._gaps(env, runs)
            means.append(statistics.mean(gaps))
            cells = [joined(self._gaps(env, [self._rule(env)]), ".1f"), joined(gaps, ".1f")]
            second = {Discrete: "dqn", Box: "sac"}.get(type(space))
            for agent in ("ppo", second)[: len(peers)]:
                cells += [joined(self._gaps(env, self._peer(env, agent)), ".1f") if agent else ""]
            print_row([_label(env), *cells, *_about(runs)])
        if means:
            print(f"\nMedian task {statistics.median(means):.1f}%, worst {max(means):.1f}%.")

    def rules(self) -> None:
        self._against_rules("`auto`", [f"tasks:{name}" for name in FIVE], self._seconds, False)

    def start(self) -> None:
        self._against_rules("From the rule", RULES, self._seconds // 3, True)

    def others(self) -> None:
        print_header("Return", "Tuned rules", "`auto`", "Winners", "Seconds")
        for env in self._chosen(TUNED):
            rules = [f"{x.__name__} {self._tuned(env, x)['return']:.4g}" for x in TUNED[env]]
            runs = self._runs(env, self._seconds)
            print_row([env, ", ".join(rules), _returns(runs), *_about(runs)])

    def standard(self) -> None:
        print_header("Return", "One agent, half the time", "`auto`", "Winners", "Seconds")
        for env in self._chosen(STANDARD):
            usual = "sac" if isinstance(named(env)().action_space, Box) else "d3qn"
            plain, runs = self._runs(env, self._seconds // 2, usual), self._runs(env, self._seconds)
            print_row([env, _returns(plain), _returns(runs), *_about(runs)])

    def picture(self) -> None:
        from matplotlib.figure import Figure

        env, figure = next(self._chosen(OPTIMA)), Figure((6.4, 3.2), layout="constrained")
        gaps = np.array([self._gaps(env, self._runs(env, x)) for x in PICTURED_SECONDS])
        axes = figure.subplots()
        axes.plot(PICTURED_SECONDS, gaps, ".", color="C0", alpha=0.4)
        axes.plot(PICTURED_SECONDS, gaps.mean(axis=1), "o-", color="C0", label="auto")
        axes.axhline(self._gaps(env, [self._rule(env)])[0], color="C1", label="A planner's rule")
        axes.axhline(0, color="black", linewidth=0.8)
        axes.set(xlabel="time_budget, in seconds", ylabel="Gap to the optimum, %", xlim=(0, None))
        axes.set_title(_label(env))
        axes.legend(frameon=False)
        figure.savefig(self._options.output, dpi=120)
        print(f"Wrote {self._options.output}")

    def _against_rules(self, title: str, envs: Iterable[str], seconds: int, starts: bool) -> None:
        print_header("Lead over the rule, %", "Rule's return", title, "Winners", "Seconds")
        for env in self._chosen(envs):
            rule = self._rule(env)["return"]
            runs = self._runs(env, seconds, init_from=RULES[env] if starts else None)
            leads = [100 * (one["return"] - rule) / abs(rule) for one in runs]
            print_row([_label(env), f"{rule:.4g}", joined(leads, "+.1f"), *_about(runs)])

    def _chosen(self, envs: Iterable[str]) -> Any:
        only = self._options.only
        return (env for env in envs if not only or any(part in env for part in only))

    def _runs(
        self, env: str, seconds: int, agent: str = "auto", init_from: str | None = None
    ) -> list[dict[str, Any]]:
        def measure(name: str, seed: int) -> dict[str, Any]:
            logdir = self._options.runs / name
            if logdir.exists():  # A run that was cut off would get more time than the others.
                shutil.rmtree(logdir)
            flags = dict(agent=agent, env=env, seed=seed, time_budget=seconds, logdir=logdir)
            began = time.monotonic()
            run(command("train", **flags, **({"init_from": init_from} if init_from else {})))
            took, policy = time.monotonic() - began, tfrl.load(logdir)
            summary = json.loads((logdir / "summary.json").read_text())
            winner = summary["leaderboard"][0]["name"] if agent == "auto" else agent
            score = self._score(env, functools.partial(_actions, policy))
            return score | {"winner": winner, "seconds": took}

        kind = f"{env}-{agent}-{seconds}s{'-from-rule' * bool(init_from)}"
        names = {seed: f"{kind}-{seed}".replace(":", ".") for seed in self._seeds}
        return [self._kept(x, functools.partial(measure, x, seed)) for seed, x in names.items()]

    def _peer(self, env: str, agent: str) -> list[dict[str, Any]]:
        def measure(seed: int) -> Any:
            job = dict(task="timed", env=env.partition(":")[2], agent=agent, seed=seed)
            job |= dict(seconds=self._seconds, episodes=self._episodes(env))
            python = self._options.peers / "bin" / "python"
            return json.loads(run([str(python), str(TOOLS / "peers.py"), json.dumps(job)]))

        name = f"{env}-sb3-{agent}-{self._seconds}s"
        return [self._kept(f"{name}-{x}", functools.partial(measure, x)) for x in self._seeds]

    def _gaps(self, env: str, results: list[dict[str, Any]]) -> list[float]:
        best = self._kept(
            f"{env}-optimum", lambda: self._score(env, _each(named(env)().solve().policy))
        )["return"]
        return [100 * (best - one["return"]) / abs(best) for one in results]

    def _rule(self, env: str) -> dict[str, Any]:
        return self._kept(f"{env}-rule", lambda: self._score(env, _each(named(RULES[env]))))

    def _tuned(self, env: str, kind: Callable[[np.ndarray], Rule]) -> dict[str, Any]:
        def cost(values: np.ndarray) -> float:
            return -mean_return(named(env), _each(kind(values)), 20, first_seed=0)

        def measure() -> dict[str, Any]:
            first = np.array(TUNED[env][kind], float)
            corners = first * (1 + 0.3 * np.eye(len(first) + 1, len(first)))
            options = {"initial_simplex": corners, "maxfev": 80}
            best = optimize.minimize(cost, first, method="Nelder-Mead", options=options).x
            return self._score(env, _each(kind(best))) | {"values": best.tolist()}

        return self._kept(f"{env}-{kind.__name__}", measure)

    def _episodes(self, env: str) -> int:
        if env == "optima:Admission":  # Its draws depend on the actions, so noise does not cancel.
            return 20_000
        if env == "Pendulum-v1":  # Good policies differ only on its rare, hard starts.
            return 600
        return 2_000 if env in OPTIMA else 30 if env in STANDARD else 300

    def _score(self, env: str, act: Callable[[list[Any]], Any]) -> dict[str, Any]:
        make = named("tasks:Stock" if env.endswith("SlowStock") else env)
        return {"return": mean_return(make, act, self._episodes(env))}

    def _kept(self, name: str, measure: Callable[[], dict[str, Any]]) -> dict[str, Any]:
        path = self._options.runs / f"{name.replace(':', '.')}.json"
        if not path.exists():
            path.write_text(json.dumps(measure()))
        return dict(json.loads(path.read_text()))


def _actions(policy: Any, observations: list[Any]) -> Any:
    if isinstance(observations[0], np.ndarray):
        return policy.predict(np.array(observations))["action"]
    return list(map(policy.act, observations))


def _each(rule: Rule) -> Callable[[list[Any]], Any]:
    return lambda observations: list(map(rule, observations))


def _label(env: str) -> str:
    return env.partition(":")[2] + ", held out" * (named(env) in optima.HELD_OUT)


def _returns(runs: list[dict[str, Any]]) -> str:
    return joined((one["return"] for one in runs), ".4g")


def _about(runs: list[dict[str, Any]]) -> tuple[str, str]:
    return ", ".join(one["winner"] for one in runs), joined(one["seconds"] for one in runs)


def main() -> None:
    tables = ["optima", "rules", "start", "others", "standard"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("tables", nargs="*", default=tables, help=f"{', '.join(tables)}, picture")
    parser.add_argument("--only", nargs="*", help="parts of the names of tasks")
    parser.add_argument("--seeds", nargs="*", type=int, default=[1001, 1002, 1003])
    parser.add_argument("--seconds", type=int, default=180, help="start gets a third of them")
    parser.add_argument("--peers", type=Path, help="an environment with Stable-Baselines3")
    parser.add_argument("--runs", type=Path, default=Path("runs/budgets"))
    parser.add_argument("--output", type=Path, default=Path("gap.png"))
    options = parser.parse_args()
    if unknown := set(options.tables) - {*tables, "picture"}:
        parser.error(f"There is no table '{unknown.pop()}'.")
    options.runs.mkdir(parents=True, exist_ok=True)
    os.environ["PYTHONPATH"] = os.pathsep.join([str(TOOLS), os.environ.get("PYTHONPATH", ".")])
    for table in options.tables:
        getattr(Study(options), table)()


if __name__ == "__main__":
    main()
