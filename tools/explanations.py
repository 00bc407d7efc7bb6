"""Measures how much of a network's lead over the best constant its tree keeps.

    python tools/explanations.py                 # the five tasks in tasks.py, on one seed
    python tools/explanations.py stock --seeds 1 2

Each policy is `auto`'s, with the steps in suite.py. Scores are over 200 new episodes.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
from common import print_header, print_row
from logs import trained
from suite import SUITE


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=[x.name for x in SUITE.values() if x.rule])
    parser.add_argument("--seeds", nargs="+", type=int, default=[1001])
    parser.add_argument("--folder", type=Path, default=Path("runs/learning"))
    given = parser.parse_args()
    print_header("Task", "Seed", "Best constant", "Network", "Tree", "Leaves", "Lead kept")
    for task in given.tasks:
        for seed in given.seeds:
            logdir = given.folder / f"auto-{task}-{seed}"
            policy = trained("auto", task, seed, logdir, steps=SUITE[task].steps)
            source, defined = policy.explain(seed=seed).source, dict[str, Any]()
            exec(source, defined)
            scores = policy.evaluate(episodes=200, baseline=["constant", defined["rule"]])
            constant, tree = map(np.mean, scores.baselines.values())
            returns = (f"{x:,.0f}" for x in (constant, scores.mean_return, tree))
            kept = (tree - constant) / (scores.mean_return - constant)
            print_row((task, seed, *returns, source.count(" return "), f"{kept:.1%}"))


if __name__ == "__main__":
    main()
