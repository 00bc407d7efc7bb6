"""The runs that `learning.py` makes, table by table, and the score that each should reach."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import logs
import magnitudes
import uncertainty
from suite import SUITE

import tfrl
from tfrl.algorithms import q_learning

OWN_LOOP = "Agent(dqn)"


class Row(NamedTuple):
    agent: str
    task: str  # A name in suite.py, or a value for --env.
    target: float | None = None  # For a task that has a rule, the rule's score is the target.
    statistic: Callable[[Sequence[float]], float] = median
    seeds: int = 5
    steps: int | None = None  # By default, the suite's.
    settings: Mapping[str, Any] = {}
    info_key: str | None = None  # The score is this entry of the last `info`, not the return.
    rule: Callable[[Any], Any] | None = None  # By default, the suite's.
    slack: float = 0.0  # The share of the rule's score by which the target lies below it.
    episodes: int = 100
    episode_steps: int | None = None  # For a long episode that declares no limit.
    # From a seed and a folder to the score, for a row that is more than one run's return.
    measure: Callable[[int, Path], float] | None = None

    @property
    def name(self) -> str:
        return "-".join([self.agent, self.task.rpartition(":")[2], *self.settings])


def _episodes_left_in_deep_sea(seed: int, folder: Path) -> float:
    return 10_000 - (uncertainty.episodes_to_solve("bootstrapped_dqn", 10, seed) or 10_000)


def _spread_far_from_the_data(seed: int, folder: Path) -> float:
    settings = dict(steps=20_000, seed=seed, logdir=folder, progress=False, resume=True)
    policy = tfrl.fit("ensemble_dqn", uncertainty.KnownTruth, **settings).policy
    far, near = (policy.predict(x)["q_std"] for x in (uncertainty.OUTSIDE, uncertainty.INSIDE))
    return float(far.mean() / near.mean())


def _return_from_a_log(seed: int, folder: Path) -> float:
    entry, log = SUITE["battery"], folder.with_suffix(".csv")
    logs.write_log(entry.make(), entry.rule, seed, log)
    policy = logs.trained("iql", entry.name, seed, folder, dataset=log, steps=10_000)
    return logs.score(policy, entry.name, seed)


_CONFIGS = Path(__file__).parent.parent / "configs"
_DDPG_PAPER, _ATARI = ({"config": _CONFIGS / f"{x}.yaml"} for x in ("ddpg_2015", "pong_cpu"))
_BREAKOUT = _ATARI | dict(actions=["NOOP", "FIRE", "RIGHT", "LEFT"], stop_at_return=None)
_ACTOR_CRITICS = ("ddpg", "td3", "sac")
_Q_AGENTS = [
    name for name in q_learning.ALGORITHM.presets if name != q_learning.ALGORITHM.recommended
]
_WITH_A_RULE = [entry.name for entry in SUITE.values() if entry.rule]
_MASKED: dict[str, Any] = dict(seeds=3, settings={"action_mask": True})
_HINDSIGHT: dict[str, Any] = dict(seeds=3, settings={"hindsight": True}, info_key="is_success")


def _magnitudes(task: str, target: float | None, steps: dict[str, int], **more: Any) -> list[Row]:
    return [Row(x, f"magnitudes:{task}", target, steps=n, **more) for x, n in steps.items()]


_POINTS: dict[str, Any] = dict(info_key="sum(points)")
_CHOOSING = dict(auto=16_000, dqn=16_000, ppo=100_000)
_AIMING = dict(auto=16_000, ddpg=16_000, ppo=200_000)

TABLES = {
    "magnitudes": [
        *_magnitudes("NothingInRange", 19, _CHOOSING),
        *_magnitudes("HugeFine", 19, _CHOOSING),
        *_magnitudes("LargeBase", 19, _CHOOSING, **_POINTS),
        *_magnitudes("WideBounds", 17, _AIMING),
        *_magnitudes(
            "Gantry",
            None,
            dict(auto=50_000, ddpg=50_000, td3=50_000, ppo=500_000),
            rule=magnitudes.gantry_rule,
            slack=0.15,
        ),
        *_magnitudes("SkippedCheck", 18, dict(auto=50_000), **_POINTS),
        *_magnitudes("WholeYear", 33_000, dict(auto=40_000), episodes=1, episode_steps=40_000),
    ],
    "twins": [
        *_magnitudes("LostSignal", 17, _AIMING),
        *_magnitudes("RedLine", 17, _AIMING),
        *_magnitudes("StandingCharge", 17, _AIMING, **_POINTS),
        *_magnitudes("CoarseDial", 19, _CHOOSING),
        *_magnitudes(
            "Winch",
            None,
            dict(auto=50_000, dqn=50_000, ppo=500_000),
            rule=magnitudes.winch_rule,
            slack=0.15,
        ),
        *_magnitudes("ThinMargin", 18, dict(auto=50_000), **_POINTS),
        *_magnitudes("Tides", 16_500, dict(auto=20_000), episodes=1, episode_steps=40_000),
    ],
    "defaults": [
        Row("auto", "pole", 500),
        Row("auto", "gymnast", -85),
        Row("auto", "valley", -115),
        Row("auto", "lander", 200),
        Row("auto", "cab", 7, settings={"action_mask": False}),
        Row("dqn", "gymnast", -100),
        Row("dqn", "lander", 150),
        *(Row(agent, "swing", -175, min) for agent in _ACTOR_CRITICS),
        *(Row(agent, "smooth_valley", 90) for agent in _ACTOR_CRITICS),
        *(Row(agent, "smooth_lander", 200) for agent in _ACTOR_CRITICS),
        *(Row("auto", task) for task in _WITH_A_RULE),
        Row("auto", "runner", 6_500, seeds=3),
        Row("auto", "jumper", 1_500, seeds=3),
        Row("auto", "strider", 1_000, seeds=3),
        Row("auto", "smooth_pole", seeds=3),
    ],
    "q_family": [Row(agent, "pole", 475) for agent in (*_Q_AGENTS, OWN_LOOP)],
    "uncertainty": [
        *(
            Row(x, "lander", 200, seeds=3 if x == "bootstrapped_dqn" else 5)
            for x in uncertainty.AGENTS
        ),
        Row("dropout_dqn", "pole", 400, settings={"dropout_rate": 0.5}),
    ],
    "batch_norm": [
        Row("ddpg", "swing", -175, min, settings={"batch_norm": True}),
        Row("ddpg", "Pendulum", -200, steps=40_000, settings=_DDPG_PAPER),
    ],
    "atari": [
        Row("c51", "Pong", 18, min, seeds=3, steps=350_000, settings=_ATARI, episodes=10),
        Row("c51", "Breakout", 17.3, seeds=3, steps=350_000, settings=_BREAKOUT, episodes=30),
    ],
    "inputs": [
        Row("auto", "Taxi", 7, steps=50_000, **_MASKED),
        Row("auto", "minigrid:MiniGrid-Empty-Random-6x6-v0", 0.9, seeds=3, steps=50_000),
        Row("auto", "minigrid:MiniGrid-DoorKey-5x5-v0", 0.9, seeds=3, steps=150_000),
        Row("auto", "others:minatar_breakout", 8, seeds=3, steps=500_000),
        Row("auto", "games:ConnectFour", 0.9, steps=200_000, info_key="won", **_MASKED),
    ],
    "on_policy": [
        Row("ppo", "pole", 500, steps=100_000),
        Row("ppo", "gymnast", -85, steps=200_000),
        Row("ppo", "swing", -200, steps=300_000),
        Row("ppo", "lander", 240, steps=1_000_000),
        Row("ppo", "runner", 4_000, seeds=3, steps=1_000_000),
        Row("ppo", "jumper", 2_300, seeds=3, steps=1_000_000),
        *(Row("ppo", task, steps=500_000) for task in _WITH_A_RULE),
    ],
    "memory": [
        *(
            Row(agent, task, target, steps=steps, settings=settings)
            for agent, settings in (("ppo", {"recurrent": "gru"}), ("recurrent_dqn", {}))
            for task, target, steps in (
                ("games:pole_without_speeds", 475, 200_000),
                ("games:FirstCue", 10, 50_000),
                ("others:repeat_previous", 0.9, 500_000),
            )
        ),
        *(
            Row(agent, "games:swing_without_speed", -200, steps=30_000, settings={"history": 3})
            for agent in ("ddpg", "sac")
        ),
    ],
    "goals": [
        Row("dqn", "games:BitFlip", seeds=3, steps=50_000, info_key="is_success"),
        Row("dqn", "games:BitFlip", 0.95, steps=50_000, **_HINDSIGHT),
        Row("sac", "others:fetch_reach", 0.95, steps=20_000, **_HINDSIGHT),
        Row("sac", "highway_env:parking-v0", 0.8, steps=100_000, **_HINDSIGHT),
    ],
    "guards": [
        Row(
            "bootstrapped_dqn",
            "deep_sea",
            seeds=3,
            steps=100_000,
            measure=_episodes_left_in_deep_sea,
        ),
        Row(
            "ensemble_dqn", "known_truth", seeds=3, steps=20_000, measure=_spread_far_from_the_data
        ),
        Row("iql", "battery", seeds=3, steps=10_000, measure=_return_from_a_log),
    ],
}
# One telling task for each family of agents, and for each way to explore or to read an input.
QUICK = {
    *("auto-pole", "rainbow-pole", "bayes_dqn-pole", "dropout_dqn-pole", "auto-Taxi-action_mask"),
    *("ddpg-swing", "sac-swing", "td3-smooth_valley", "auto-reactor"),
    *("ppo-gymnast", "ppo-swing", "ppo-FirstCue-recurrent", "dqn-BitFlip-hindsight"),
    *("auto-HugeFine", "ddpg-WideBounds", "ppo-LargeBase"),
    *("ddpg-swing-batch_norm", *(row.name for row in TABLES["guards"])),
}
QUICK_SEEDS = 3
