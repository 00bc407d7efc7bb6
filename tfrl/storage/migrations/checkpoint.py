"""A checkpoint or saved agent of format 1, as one of format 2."""

import math
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import Observations
from tfrl.storage.migrations import variables
from tfrl.storage.migrations.settings import completed

State = dict[str, Any]


def from_format_1(state: State) -> State:
    """Parts that were not read are None, and stay so."""
    old, settings = state["agent"], completed(state["plan"]["settings"], 1)
    observations = Interface.from_record(state["plan"]["record"]).observations
    explorer = old["explorer"]
    state["plan"] |= {"settings": settings, "device_used": "cpu"}
    state["agent"] = {
        **{name: old[name] for name in ("steps", "updates", "unreported")},
        "counts_from": old["warm_at"],
        "variables": variables.named(old["learner"], settings, observations),
        "explorer": {
            "rng": explorer["rng"],
            "acting": {"episode_seed": explorer["draws"]},
            "noise": {"ou": explorer["ou"]} if explorer["ou"].ndim > 1 else {},
            "held": [0, 0],
        },
        "carried": {},
        "calibration": None,
        "next_memory": None,
        # What rewards it has seen was not recorded, so no finding may rest on that.
        "rewards": {"sums": 0, "seen": [math.inf, -math.inf, math.inf, True], "followed": None},
        "moments": _moments(old["moments"], observations) if old["moments"] else {},
        "replay": old["replay"] and _replay(old["replay"], settings, observations),
    }
    for holder in (*(state.get("envs") or ()), state.get("stream", {})):
        if holder.get("observation") is not None:
            holder["observation"] = _leaves(holder["observation"], observations)
    return state


def _leaves(packed: np.ndarray, observations: Observations) -> Arrays:
    if observations.kind == "image":
        return {"observation": packed}
    parts, rows = variables.split_leaves(packed, observations), packed.shape[:-1]
    return {
        leaf.name: parts[leaf.name].reshape((*rows, *leaf.shape)).astype(leaf.stored_dtype)
        for leaf in observations.leaves
    }


def _moments(old: State, observations: Observations) -> State:
    means, squares = (variables.split_leaves(old[x], observations) for x in ("mean", "squares"))
    return {name: old | {"mean": means[name], "squares": squares[name]} for name in means}


def _replay(old: State, settings: State, observations: Observations) -> State:
    """Its rows are n-step sums, so they get no links, and are drawn as they are."""
    capacity, added = settings["replay_capacity"], old["ring"]["added"]
    columns, priorities = old["ring"]["columns"], old["priorities"]
    # A sum that was still open is a sound transition of fewer steps.
    for window in filter(None, old["windows"]):
        for row in range(len(window["reward"])):
            values = {name: window[name][row] if name in window else 1 for name in columns}
            for name, value in values.items():
                columns[name] = _written(columns[name], added % capacity, value)
            if priorities:
                top = priorities["highest"] ** settings["priority_alpha"]
                priorities["leaves"] = _written(priorities["leaves"], added % capacity, top)
            added += 1
    for side in ("observation", "next_observation"):
        leaves = _leaves(columns.pop(side), observations)
        columns |= {f"{side}/{name}": values for name, values in leaves.items()}
    if "mask" in columns:
        columns["bootstrap_mask"] = columns.pop("mask")
    columns["link"] = columns["back_link"] = np.zeros(len(columns["reward"]), np.int32)
    open_rows = np.full(len(old["windows"]) * settings["num_envs"], -1)
    frames = {"observation": old["frames"]} if old["frames"] else {}
    store = {"added": added, "columns": columns, "open_rows": open_rows, "frames": frames}
    return {"rng": old["rng"], "store": store, "first_raw_row": added, "priorities": priorities}


def _written(column: np.ndarray, slot: int, value: Any) -> np.ndarray:
    if slot == len(column):
        column = np.concatenate([column, np.zeros((1, *column.shape[1:]), column.dtype)])
    column[slot] = value
    return column
