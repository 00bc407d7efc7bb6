"""Reproduces the learning tables in docs/results.md.

    python tools/learning.py                   # every row
    python tools/learning.py Pendulum rainbow  # the rows with one of these names
    python tools/learning.py sac:Pendulum      # one row

Each run is the real train command with no flag but --agent, --env and --seed. The score is its
last policy's mean over 100 episodes. Finished runs are reused, so the tool can be restarted.
"""

import argparse
import statistics
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import NamedTuple

from common import joined, print_header, print_row, train

import tfrl


class Row(NamedTuple):
    agent: str
    env: str
    seeds: int
    statistic: Callable[[Sequence[float]], float] = min
    target: float | None = None
    first_seed: int = 101  # Lower seeds took part in tuning.


median = statistics.median
_SWITCHES = ("double", "dueling", "per", "nstep", "qr")
_UNCERTAIN = ("bayes_dqn", "dropout_dqn", "bootstrapped_dqn", "ensemble_dqn")
_RETUNED = ("noisy_dqn", "c51", "rainbow", "quantile_rainbow", "bayes_dqn", "ensemble_dqn")
_FAMILY = tuple(f"{switch}_dqn" for switch in (*_SWITCHES, "dropout", "bootstrapped"))
ROWS = [
    *(Row(agent, "Pendulum", 5, min, -175) for agent in ("ddpg", "td3", "sac")),
    Row("ddpg", "MountainCarContinuous", 5, median, 90),
    Row("td3", "LunarLanderContinuous", 3, median, 200, first_seed=201),
    Row("sac", "LunarLanderContinuous", 3, median, 200),
    Row("sac", "InvertedPendulum", 3, median, 950),
    Row("dqn", "CartPole", 5, min, 475, first_seed=201),
    Row("dqn", "Acrobot", 5, median, -85),
    Row("dqn", "MountainCar", 5, median, -110),
    Row("dqn", "LunarLander", 5, median, 200, first_seed=201),
    Row("dqn_nips", "CartPole", 3, first_seed=201),
    *(Row(agent, "CartPole", 3, min, 475, first_seed=201) for agent in _FAMILY),
    *(Row(agent, "CartPole", 3, min, 475, first_seed=301) for agent in _RETUNED),
    *(Row(agent, "Acrobot", 3) for agent in _UNCERTAIN),
]


def measure(row: Row, folder: Path, first_seed: int | None) -> bool:
    if first_seed is None:
        first_seed = row.first_seed
    scores = []
    for seed in range(first_seed, first_seed + row.seeds):
        logdir = folder / f"{row.agent}-{row.env}-{seed}"
        train(logdir, agent=row.agent, env=row.env, seed=seed)
        scores.append(tfrl.load(logdir).evaluate(episodes=100, seed=seed).mean_return)
    steps = max(int(path.name) for path in (logdir / "export").iterdir())
    is_met = row.target is None or row.statistic(scores) >= row.target
    goal = f"{row.statistic.__name__} {row.target}: {'met' if is_met else 'missed'}"
    cells = f"{steps:,}", first_seed, joined(scores, ".1f"), goal if row.target else ""
    print_row((row.agent, row.env, *cells))
    return is_met


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("names", nargs="*", help="agents, tasks or agent:task")
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    parser.add_argument("--first_seed", type=int)
    options = parser.parse_args()
    wanted = set(options.names)
    rows = [r for r in ROWS if not wanted or wanted & {r.agent, r.env, f"{r.agent}:{r.env}"}]
    if not rows:
        parser.error("no row has one of these names")
    print_header("Agent", "Task", "Steps", "First seed", "Score by seed", "Target")
    results = [measure(row, options.folder, options.first_seed) for row in rows]
    raise SystemExit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
