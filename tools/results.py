"""Keeps each seed's scores in results.json, and writes the tables of docs/reference/results.md.

python tools/results.py    # after editing results.json by hand
"""

import json
import re
from collections.abc import Sequence
from pathlib import Path
from statistics import median
from typing import Any

DATA = Path(__file__).with_name("results.json")
PAGE = Path(__file__).parent.parent / "docs/reference/results.md"
# By a row's name: its `table`, `agent`, `task`, `steps`, `first_seed`, the scores of each seed's
# `last` and `delivered` policy, and a figure `for_comparison`.
Results = dict[str, dict[str, Any]]


def load() -> Results:
    return json.loads(DATA.read_text("utf-8"))


def save(results: Results) -> None:
    rows = (f" {json.dumps(name)}: {json.dumps(row)}" for name, row in results.items())
    DATA.write_text("{\n" + ",\n".join(rows) + "\n}\n", "utf-8")
    PAGE.write_text(page(results), "utf-8")


def is_worse(scores: Sequence[float], stored: Sequence[float]) -> bool:
    """Whether the median is below the stored one by more than seeds differ, and by over 5%."""
    usual = median(stored)
    spread = median(abs(score - usual) for score in stored)
    return median(scores) < usual - max(3 * spread, 0.05 * abs(usual))


def shown(scores: Sequence[float]) -> str:
    largest = max(map(abs, scores))
    if largest >= 1_000:
        return "; ".join(f"{score:,.0f}" for score in scores)
    return ", ".join(f"{score:.{2 if largest <= 1 else 1}f}" for score in scores)


def page(results: Results) -> str:
    """The page as it is, with a new table under each `<!-- table: NAME -->`."""

    def table(match: re.Match[str]) -> str:
        rows = [row for row in results.values() if row["table"] == match[2]]
        columns = {
            "Agent": [row["agent"] for row in rows],
            "Task": [row["task"] for row in rows],
            "Steps": [f"{row['steps']:,}" for row in rows],
            "Last policy, by seed": [shown(row["last"]) for row in rows],
            "Median": [shown([median(row["last"])]) for row in rows],
            "Delivered, median": [
                shown([median(row["delivered"])]) if "delivered" in row else "" for row in rows
            ],
            "For comparison": [row.get("for_comparison", "") for row in rows],
        }
        kept = {name: cells for name, cells in columns.items() if any(cells)}
        lines = [f"| {' | '.join(cells)} |" for cells in (kept, *zip(*kept.values(), strict=True))]
        lines.insert(1, "|" + "---|" * len(kept))
        return "\n".join([match[1], "", *lines, ""])

    return re.sub(r"(<!-- table: (\w+) -->)\n\n(?:\|.*\n)*", table, PAGE.read_text("utf-8"))


if __name__ == "__main__":
    save(load())
