"""Measures the monitor's false alarms and detections, for docs/deploying.md.

    python tools/monitoring.py                    # every task
    python tools/monitoring.py Pendulum --seed=1  # seeds under 1001 may be used for tuning

Each task is trained with `auto` and `monitor`. A fault begins after 30 steps, and counts as caught
if the first alarm comes in the next 50. Acrobot, delays and stuck sensors take no part in tuning.
"""

import argparse
import collections
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np
import suite
from common import print_header, print_row

import tfrl

ONSET, DEADLINE = 30, 50
HEALTHY_EPISODES, FAULTY_EPISODES = 200, 50
SIZES = {
    "physics": (0.02, 0.1, 0.5),  # The share by which a constant grows.
    "weak actuator": (0.02, 0.1, 0.5),  # The share of its effect that is lost.
    "delayed actuator": (1, 3),  # Steps.
    "biased sensor": (0.02, 0.1, 0.5),  # Standard deviations of that sensor's healthy readings.
    "noisy sensor": (0.02, 0.1, 0.5),
    "stuck sensor": (1,),
}


class Task(NamedTuple):
    make: Callable[[], gym.Env]
    steps: int
    constant: str  # The attribute that a change of physics multiplies.
    strength: str | None = None  # The actuator's attribute. Without one, the action is scaled.


TASKS = {
    "CartPole": Task(functools.partial(gym.make, "CartPole-v1"), 60_000, "length", "force_mag"),
    "Acrobot": Task(
        functools.partial(gym.make, "Acrobot-v1"), 100_000, "LINK_MASS_2", "AVAIL_TORQUE"
    ),
    "Pendulum": Task(functools.partial(gym.make, "Pendulum-v1"), 20_000, "g"),
    "reactor": Task(suite.reactor, 50_000, "HEAT", "EXCHANGE"),  # Noisy by nature.
}


class Fault(gym.Wrapper):
    """Begins after ONSET steps. A sensor's fault strikes one feature, drawn for each episode."""

    def __init__(self, task: Task, kind: str, size: float, spread: np.ndarray) -> None:
        super().__init__(task.make())
        self._kind, self._size, self._spread = kind, size, spread
        self._attribute = {"physics": task.constant, "weak actuator": task.strength}.get(kind)
        self._healthy = np.array(getattr(self.unwrapped, self._attribute or "", 0.0))

    def reset(self, *, seed: int | None = None, options: Any = None) -> Any:
        self._scale_attribute(1)
        self._random = np.random.default_rng(seed)
        self._feature = self._random.integers(len(self._spread))
        self._steps, self._actions = 0, collections.deque(maxlen=int(self._size) + 1)
        self._reading, info = self.env.reset(seed=seed, options=options)
        return self._reading, info

    def step(self, action: Any) -> Any:
        self._steps += 1
        self._actions.append(action)
        kind = self._kind if self._steps > ONSET else None
        if kind in ("physics", "weak actuator"):
            factor = 1 + self._size if kind == "physics" else 1 - self._size
            self._scale_attribute(factor)
            action = action if self._attribute else action * factor
        elif kind == "delayed actuator":
            action = self._actions[0]
        observation, *rest = self.env.step(action)
        reading, error = observation.copy(), self._size * self._spread[self._feature]
        if kind == "biased sensor":
            reading[self._feature] += error
        elif kind == "noisy sensor":
            reading[self._feature] += error * self._random.normal()
        elif kind == "stuck sensor":
            reading[self._feature] = self._reading[self._feature]
        self._reading = reading
        return reading, *rest

    def _scale_attribute(self, factor: float) -> None:
        if self._attribute:
            setattr(self.unwrapped, self._attribute, (self._healthy * factor).tolist())


def healthy_spread(policy: tfrl.Policy, task: Task) -> np.ndarray:
    env, seen = task.make(), []
    for seed in range(10):
        (observation, _), is_over = env.reset(seed=seed), False
        while not is_over:
            seen.append(observation)
            observation, _, terminated, truncated, _ = env.step(policy.act(observation))
            is_over = terminated or truncated
    return np.std(seen, axis=0)


def measure(name: str, seed: int, folder: Path) -> list[str]:
    task = TASKS[name]
    settings = dict(steps=task.steps, seed=seed, monitor=True, resume=True, progress=False)
    policy = tfrl.fit("auto", task.make, logdir=folder / f"{name}-{seed}", **settings).policy
    alarms = policy.evaluate(task.make, HEALTHY_EPISODES, seed=seed).alarm_steps
    cells = [f"{np.mean([step is not None for step in alarms]):.1%}"]
    spread = healthy_spread(policy, task)

    def caught(kind: str, size: float) -> str:
        faulty = functools.partial(Fault, task, kind, size, spread)
        played = policy.evaluate(
            faulty, FAULTY_EPISODES, seed=seed, max_episode_steps=ONSET + DEADLINE
        )
        return f"{100 * np.mean([(step or 0) > ONSET for step in played.alarm_steps]):.0f}"

    return cells + [
        ", ".join(caught(kind, size) for size in sizes) + "%" for kind, sizes in SIZES.items()
    ]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("tasks", nargs="*", default=list(TASKS))
    parser.add_argument("--seed", type=int, default=1001)
    parser.add_argument("--folder", type=Path, default=Path("runs/monitoring"))
    options = parser.parse_args()
    faults = (f"{kind} {sizes}" for kind, sizes in SIZES.items())
    print_header("Task", "False alarms", *faults)
    for name in options.tasks:
        print_row((name, *measure(name, options.seed, options.folder)))


if __name__ == "__main__":
    main()
