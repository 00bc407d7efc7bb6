"""From format 1 to format 2."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.interface import Interface
from tfrl.spaces.observations import Observations

State = dict[str, Any]
Names = tuple[list[str], list[str]]  # Of a layer's trainable variables, and of its others.

# What format 1 meant by leaving a setting out. Never change these: today's defaults may differ.
# fmt: off
_DEFAULTS: dict[str, Any] = dict(
    steps=100000, seed=0, device="auto", overlap=False, num_actors=0,
    exploration_spread=2.0, mixed_precision=False, profile=False, env_kwargs={}, num_envs=16,
    env_workers=0, actions=(), info_keys=(), pixels=False, frame_size=84, frame_stack=4,
    noop_max=30, terminal_on_life_loss=True, gamma=0.99, learning_rate=0.001,
    final_learning_rate_fraction=1.0, batch_size=128, warmup_steps=1000, updates_per_step=1.0,
    optimizer="adam", optimizer_epsilon=1e-07, rmsprop_decay=0.95, rmsprop_momentum=0.0, l2=0.0,
    target_period_updates=1, tau=0.005, reward_scale=1.0, normalize_observations=False,
    replay_capacity=200000, n_step=1, prioritized=False, priority_alpha=0.5, priority_beta=0.4,
    torso="mlp", activation="relu", layer_norm=False, initializer="he", output_initializer="zero",
    critics=2, action_layer=1, actor_period_updates=1, batch_norm=False, target_noise=0.0,
    target_noise_clip=0.5, noise="ou", noise_sigma=0.2, noise_mean=0.0, ou_theta=0.15, ou_dt=1.0,
    ou_start=0.0, temperature=0.2, learn_temperature=True, target_network=True, double=False,
    dueling=False, dueling_streams=True, noisy=False, noisy_sigma=0.5, head="scalar", loss="huber",
    atoms=51, quantiles=16, exploration="epsilon", epsilon_start=1.0, epsilon_end=0.05,
    epsilon_schedule="linear", members=1, mask_probability=1.0, prior_scale=0.0,
    shared_target=False, dropout_rate=0.0, bayesian=False, posterior_sigma=0.02,
    weight_prior="gaussian", weight_prior_sigma=1.0, weight_prior_narrow_sigma=0.05,
    weight_prior_wide_share=0.5, samples=16, train_samples=1, min_noise_std=0.02, nll_beta=0.5,
    optimism=1.0, eval_rule="mean", eval_episodes=10, eval_epsilon=0.0, keep_checkpoints=2,
    keep_exports=3, save_replay=True,
)
# fmt: on
# Later settings, with the values that do what format 1 did.
IMPLIED_SETTINGS: dict[str, Any] = dict(
    weight_decay=0.0,
    longest_hold_steps=1,
    channels="lone_image",
    one_hot_limit=2**31,
    action_mask=False,
)
_BATCH_NORM = ("moving_variance", "gamma", "moving_mean", "beta")  # As an export read them.
_MODELS = {"online": "q", "target": "target_q"}
_OPTIMIZERS = {"optimizer": "q", "critic_optimizer": "critics", "actor_optimizer": "actor"}


def completed(settings: Mapping[str, Any]) -> State:
    return {**_DEFAULTS, **IMPLIED_SETTINGS, **settings}


def checkpoint(state: State) -> State:
    old, settings = state["agent"], completed(state["plan"]["settings"])
    observations = Interface.from_record(state["plan"]["record"]).observations
    explorer = old["explorer"]
    state["plan"] |= {"settings": settings, "device_used": "cpu"}
    state["agent"] = {
        **{name: old[name] for name in ("steps", "updates", "unreported")},
        "counts_from": old["warm_at"],
        "variables": _named(old["learner"], settings, observations),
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
    if state.get("envs") == []:  # Actors kept no state.
        state["envs"] = [{"actors_started": 0}]
    for holder in (*(state.get("envs") or ()), state.get("stream", {})):
        if holder.get("observation") is not None:
            holder["observation"] = _leaves(holder["observation"], observations)
    return state


def exported_variables(record: State, values: list[np.ndarray], wanted: list[str]) -> Arrays:
    """No names were recorded. The normaliser is known by its shape, and the rest by their order."""
    observations, named = Interface.from_record(record).observations, {}
    if values[0].shape == (2, sum(leaf.size for leaf in observations.leaves)):
        named, values = _encoder_variables(values[0], observations), values[1:]
    others = [name for name in wanted if name not in named]
    for place, name in enumerate(others):
        layer, _, variable = name.rpartition("/")
        if variable in _BATCH_NORM:
            others[place] = f"{layer}/{_BATCH_NORM[sum(layer in x for x in others[:place])]}"
    return named | dict(zip(others, values, strict=True)) if len(others) == len(values) else named


def passed_a_checkpoint(
    settings: Mapping[str, Any], exported: list[int], logged: list[float]
) -> bool:
    """A run had no record of that, but the steps of its exports and logs show it."""
    period, evaluation_period = settings["checkpoint_every_steps"], settings["eval_every_steps"]
    return (period > 0 and max([*exported, *logged], default=0) > period) or any(
        step >= settings["steps"]
        or not evaluation_period
        or step % evaluation_period >= settings["num_envs"]
        for step in exported
    )


def _leaves(packed: np.ndarray, observations: Observations) -> Arrays:
    if observations.kind == "image":
        return {"observation": packed}
    parts, rows = _split_leaves(packed, observations), packed.shape[:-1]
    return {
        leaf.name: parts[leaf.name].reshape((*rows, *leaf.shape)).astype(leaf.stored_dtype)
        for leaf in observations.leaves
    }


def _moments(old: State, observations: Observations) -> State:
    means, squares = (_split_leaves(old[x], observations) for x in ("mean", "squares"))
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


def _named(
    groups: Mapping[str, list[np.ndarray]], settings: Mapping[str, Any], observations: Observations
) -> Arrays:
    """Each model was stored as a list of variables in Keras's order."""
    variables = {"counters/updates": groups["counters"][0], "counters/acts": groups["counters"][1]}
    for moments in groups["encoder"]:
        variables |= _encoder_variables(moments, observations)
    if "log_temperature" in groups:  # SAC kept no metrics between updates.
        variables |= dict.fromkeys(("actor_loss", "entropy"), np.zeros((), np.float32))
    trained = {"temperature_optimizer": ["log_temperature"]}
    for group, values in groups.items():
        name = _MODELS.get(group, group)
        if name in ("log_temperature", "actor_loss", "reference_std"):
            variables[name] = values[0]
        elif layers := _layers(name.removeprefix("target_"), settings):
            known = [one for trainable, others in layers for one in (*trainable, *others)]
            torso = _torso(settings["torso"], len(values) - len(known))
            variables |= zip((f"{name}/{one}" for one in (*torso, *known)), values, strict=True)
            for optimizer in (key for key, model in _OPTIMIZERS.items() if model == name):
                after_torso = [one for trainable, _ in layers for one in trainable]
                count = (len(groups[optimizer]) - 1) // len(_slots(settings)) - len(after_torso)
                trained[optimizer] = [*torso[:count], *after_torso]
    for optimizer in trained.keys() & groups.keys():
        names, slots = trained[optimizer], _slots(settings)
        pairs = [(slot, one) for slot in slots for one in names]
        if settings["optimizer"] == "adam":  # It kept each variable's two slots together.
            pairs = [(slot, one) for one in names for slot in slots]
        keys = ["iterations", *(f"{slot}/{one}" for slot, one in pairs)]
        variables |= zip((f"{optimizer}/{key}" for key in keys), groups[optimizer], strict=True)
    return variables


def _split_leaves(packed: np.ndarray, observations: Observations) -> Arrays:
    """Format 1 joined all leaves into one vector, on the last axis."""
    ends = np.cumsum([leaf.size for leaf in observations.leaves])
    parts = np.split(packed, ends[:-1], axis=-1)
    return {leaf.name: part for leaf, part in zip(observations.leaves, parts, strict=True)}


def _encoder_variables(moments: np.ndarray, observations: Observations) -> Arrays:
    parts = _split_leaves(moments, observations)
    names = [leaf.name for leaf in observations.leaves if not leaf.categories]
    return {f"encoder/{name}/moments": parts[name] for name in names}


def _layers(model: str, s: Mapping[str, Any]) -> list[Names]:
    """A model's layers after its torso, or none if `model` is not one."""
    depth, norm = len(s["hidden_sizes"]), "layer" * s["layer_norm"]
    early_norm = "batch" if s["batch_norm"] else norm
    if model == "actor":
        return [_mlp("mlp", depth, True, early_norm)]
    if model == "critics":
        before = s["action_layer"] - 1
        after = _mlp("after_action", depth - before, True, norm)
        return [_mlp("before_action", before, False, early_norm), after]
    if model == "prior":
        return [_mlp("trunk", depth, False, ""), _mlp("per_action", 0, True, "")]
    if model != "q":
        return []
    more = ["kernel_sigma", "bias_sigma"] * s["noisy"] + ["log_sigma"] * s["bayesian"]
    own = min(depth, int(s["dueling"] and s["dueling_streams"]))
    heads = [_mlp(head, own, True, norm, *more) for head in ("per_action", "value")]
    return [_mlp("trunk", depth - own, False, norm, *more), *heads[: 1 + s["dueling"]]]


def _mlp(name: str, depth: int, has_last: bool, norm: str, *more: str) -> Names:
    def of(layers: list[str], variables: tuple[str, ...]) -> list[str]:
        return [f"{name}/{layer}/{variable}" for layer in layers for variable in variables]

    dense, is_batch = ("kernel", "bias", *more), norm == "batch"
    first, norms = ["input_norm"] * is_batch, [f"norms/{i}" for i in range(depth) if norm]
    affine = ("gamma", "beta") if is_batch else ("scale", "offset")
    hidden = of([f"hidden/{i}" for i in range(depth)], dense)
    trainable = of(first, affine) + hidden + of(norms, affine) + of(["last"] * has_last, dense)
    return trainable, of(first + norms, ("moving_mean", "moving_variance") * is_batch)


def _torso(kind: str, count: int) -> list[str]:
    if kind in ("nips", "nature"):
        return [f"torso/convolutions/{i // 2}/{('kernel', 'bias')[i % 2]}" for i in range(count)]
    return [f"torso/own/{i}" for i in range(count)]


def _slots(settings: Mapping[str, Any]) -> list[str]:
    if settings["optimizer"] == "adam":
        return ["momentums", "velocities"]
    return ["velocities", *["momentums"] * (settings["rmsprop_momentum"] > 0), "average_gradients"]
