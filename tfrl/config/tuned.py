"""Settings tuned for known tasks. They change sizes, rates and budgets, never what an agent is."""

import re

from tfrl.config.presets import Settings

# Task, then "q" or "continuous" for a whole family, or one agent's name, which wins.
_TUNED: dict[str, dict[str, Settings]] = {
    "Pendulum": {
        "continuous": dict(steps=20_000, hidden_sizes=(64, 64), batch_size=64, gamma=0.98),
    },
}


def tuned(env: str, agent: str, is_q_learning: bool) -> Settings:
    task = _TUNED.get(re.sub(r"-v\d+$", "", env), {})
    return task.get("q" if is_q_learning else "continuous", {}) | task.get(agent, {})
