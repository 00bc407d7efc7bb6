"""From format 2 to format 3."""

import math
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays

State = dict[str, Any]
# With a numeric reward_scale, format 2 gave these in scaled units.
_IN_REWARD_UNITS = (
    *("reward_clip", "value_min", "value_max", "fixed_noise_std", "min_noise_std"),
    *("prior_scale", "temperature"),
)
# It left out the parts of an observation that were no arrays.
_WITHOUT_SETS = {"sets": ("ignore",)}
NETWORKS = {"curiosity": 0.0, "dropout_layers": "all"}
# The presets with uncertainty, where they have changed.
_PLAIN: State = dict(NETWORKS, double=False, dueling=False, dueling_streams=True, n_step=1)
_PRESETS: dict[str, State] = {
    "bayes_dqn": dict(
        _PLAIN,
        posterior_temperature=1.0,
        activation="elu",
        layer_norm=lambda c: c.observation_kind != "vector",
        l2=lambda c: 1e-3 if c.observation_kind == "vector" else 0.0,
    ),
    "dropout_dqn": dict(
        _PLAIN,
        dropout_rate=0.02,
        hidden_sizes=lambda c: (64, 64) if c.observation_kind == "vector" else None,
        target_period_updates=lambda c: 10 if c.observation_kind in ("vector", "board") else 500,
    ),
    "bootstrapped_dqn": _PLAIN,
    "ensemble_dqn": dict(_PLAIN, mask_probability=1.0),
}


def defaults(values: State) -> State:
    """What format 2 meant by leaving a setting out of `values`, where that has changed."""
    implied: State = {
        "action_mask": False,
        "noop_max": 29,
        "advantage_learning": 0.0,
    } | _WITHOUT_SETS
    if ":" in (values.get("torso") or ""):
        implied |= {"channels": "lone_image", "one_hot_limit": 2**31}
    return implied | _PRESETS.get(values.get("agent", ""), {})


def exported_networks(record: State) -> State:
    """What an export did not record of its networks."""
    is_dueling = any(name.startswith("q/value/") for name in record.get("variables", ()))
    return NETWORKS | ({"dueling": is_dueling} if record["agent"] in _PRESETS else {})


def settings(values: State) -> State:
    """Those of a config file, a checkpoint or an export. Any of them may be missing."""
    scale = _fixed_scale(values)
    given = [x for x in _IN_REWARD_UNITS if isinstance(values.get(x), int | float)]
    return _WITHOUT_SETS | _with_its_noops(values) | {name: values[name] / scale for name in given}


def checkpoint(state: State) -> State:
    """Its settings and its export record go through the other functions here."""
    agent, old = state["agent"], state["plan"]["settings"]
    if "log_temperature" in agent["variables"] and old["temperature"] != "auto":
        agent["variables"]["log_temperature"] -= np.float32(math.log(_fixed_scale(old)))
    _add_units(agent, old)
    state["validation"] = {"failed": state.pop("failed_evaluation_episodes", [])}
    memory = agent.pop("next_memory")
    if choice := state.get("stream", {}).get("choice"):
        choice |= {"memory": memory, "extras": {}}
    if agent["replay"]:
        _replay(agent["replay"], old)
    return state


def export_record(record: State) -> State:
    if (env := record.get("env")) and "atari" in env:
        record = record | {"env": env | {"preprocessing": _with_its_noops(env["preprocessing"])}}
    return record


def summary(values: State) -> State:
    """It had one baseline, delivered the last policy, and came to no decision."""
    lead = {name: values[name] for name in ("mean_advantage", "advantage_interval")}
    played = {
        "mean_return": values["baseline_mean_return"],
        "episodes": values["baseline_episodes"],
    }
    baselines = (
        [{"name": values["baseline"], "info": {}, "constraints": []} | played | lead]
        if played["episodes"]
        else []
    )
    return values | {
        "decision": None,
        "delivered_step": values["step"],
        "info": {},
        "constraints": [],
        "baselines": baselines,
    }


def variables(named: Arrays) -> Arrays:
    """Moments have a third row now. With 10 in it, an input is cut there as it used to be."""
    moments = [name for name in named if name.startswith("encoder/") and name.endswith("/moments")]
    return named | {x: np.pad(named[x], [(0, 1), (0, 0)], constant_values=10) for x in moments}


def _add_units(agent: State, old: State) -> None:
    """None had narrowed."""
    named = agent["variables"] = variables(agent["variables"])
    amounts = 0
    if old["agent"] in ("ddpg", "td3", "sac"):
        amounts = named["actor/mlp/last/bias"].size // (2 if old["agent"] == "sac" else 1)
        named["reach"] = np.ones(amounts, np.float32)
    if "reward_scale" in named:
        named |= {
            "return_offset": np.zeros((), np.float32),
            "tail_steepness": np.ones((), np.float32),
        }
    for moments in agent["moments"].values():
        moments["narrowed"] = np.full((3, *moments["mean"].shape), np.nan, np.float32)
    agent["rewards"] |= {"narrowed": [1.0, 0.0, 0.0, 1.0], "has_outliers": False, "even_leak": 0.0}
    counts = [agent["steps"], agent["steps"], 0]
    agent["units"] = {
        "counts": counts,
        "lengths": [0],
        "recent": {},
        "reach": [np.ones(amounts)] * 2,
    }


def _fixed_scale(values: State) -> float:
    scale = values.get("reward_scale")
    return scale if isinstance(scale, int | float) else 1.0


def _replay(replay: State, old: State) -> None:
    """Rewards were clipped when they were drawn, and are now clipped when they are stored."""
    columns, added, scale = replay["store"]["columns"], replay["store"]["added"], _fixed_scale(old)
    paid, limit = columns["reward"].astype(np.float64), (old.get("reward_clip") or np.inf) / scale
    numbers = np.roll(np.arange(added - len(paid), added), added)  # Of the row in each slot.
    # Rows that came from format 1 are n-step sums, already scaled and clipped.
    is_summed = numbers < replay.pop("first_raw_row")
    columns["reward"] = np.where(is_summed, paid / scale, paid.clip(-limit, limit))
    if old.get("hindsight"):
        columns["paid_reward"] = paid
    if old["agent"] == "ppo":  # It was not kept, so an update works it out, as it used to.
        columns["log_probability"] = np.full(len(paid), np.nan, np.float32)


def _with_its_noops(values: State) -> State:
    """A game started with fewer than `noop_max` no-op frames."""
    return values | {"noop_max": values["noop_max"] - 1} if values.get("noop_max") else values
