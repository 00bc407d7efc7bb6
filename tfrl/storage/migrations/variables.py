"""Names the variables of format 1, which stored each model as a list in Keras's order."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.spaces.observations import Observations

Names = tuple[list[str], list[str]]  # Of a layer's trainable variables, and of its others.
_MODELS = {"online": "q", "target": "target_q"}
_OPTIMIZERS = {"optimizer": "q", "critic_optimizer": "critics", "actor_optimizer": "actor"}


def named(
    groups: Mapping[str, list[np.ndarray]], settings: Mapping[str, Any], observations: Observations
) -> Arrays:
    variables = {"counters/updates": groups["counters"][0], "counters/acts": groups["counters"][1]}
    for moments in groups["encoder"]:
        variables |= encoder_variables(moments, observations)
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


def split_leaves(packed: np.ndarray, observations: Observations) -> Arrays:
    """Format 1 joined all leaves into one vector, on the last axis."""
    ends = np.cumsum([leaf.size for leaf in observations.leaves])
    parts = np.split(packed, ends[:-1], axis=-1)
    return {leaf.name: part for leaf, part in zip(observations.leaves, parts, strict=True)}


def encoder_variables(moments: np.ndarray, observations: Observations) -> Arrays:
    parts = split_leaves(moments, observations)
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
