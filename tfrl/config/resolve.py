"""From layers of settings to one complete, checked `Config`."""

import dataclasses
import math
import os
from collections.abc import Sequence
from typing import Any

from tfrl.config.files import Layer
from tfrl.config.presets import preset
from tfrl.config.settings import ABOUT, Config
from tfrl.config.tuned import tuned
from tfrl.errors import UsageError

_HIDDEN_SIZES_AFTER = {"nips": (256,), "nature": (512,), "mlp": (256, 256)}
# Multiply-adds in a forward pass below which a second thread costs more than it gains.
_WORK_FOR_THREADS = 8_000_000


def merged(layers: Sequence[Layer]) -> dict[str, Any]:
    return {name: value for layer in layers for name, value in layer.values.items()}


def resolve(layers: Sequence[Layer], observation_kind: str, **found: Any) -> Config:
    """Applies, in rising precedence: field defaults, preset, tuned settings, `layers`, `found`.

    `found` holds what the caller learnt from the environment, such as its exact id.
    """
    given = merged(layers) | found
    agent = given["agent"]
    is_q_learning = Config(agent=agent).is_q_learning
    defaults = preset(agent, is_q_learning, observation_kind)
    if observation_kind == "vector":
        defaults |= tuned(given.get("env", ""), agent, is_q_learning)
    if given.keys() & {"num_envs", "updates_per_step"}:
        defaults.pop("updates_per_cycle", None)  # It was tuned for other values of these.
    defaults["observation_kind"] = observation_kind
    config = Config(**_keep_exploring(defaults, given) | given)
    for depth, layer in enumerate(layers, 1):
        # A flag may switch off what a file set up; that does not make the file wrong.
        as_written = Config(**defaults | {"agent": agent} | merged(layers[:depth]))
        _refuse_inapplicable(layer, config, as_written)
    config = _derive(_without_inapplicable(config))
    _refuse_meaningless(config)
    return config


def resolve_resumed(stored: Layer, layers: Sequence[Layer], kind: str, **found: Any) -> Config:
    """The run's own settings, with only those changes that can apply to a run in progress."""
    config = Config(**stored.values, observation_kind=kind)
    changes = {}
    for layer in layers:
        _refuse_inapplicable(Layer(merged([layer]), layer.places), config, config, resuming=True)
    for name, value in (merged(layers) | found).items():
        if not config.applies(name) or value == getattr(config, name):
            continue
        if ABOUT[name].resumable:
            changes[name] = value
        elif getattr(_derive(dataclasses.replace(config, **{name: value})), name) != getattr(
            config, name
        ):
            raise UsageError(
                f"{name} cannot change when a run is resumed: the run has "
                f"{getattr(config, name)!r}, not {value!r}. Leave it out, or start a new run "
                "from this one's weights with --init_from."
            )
    return _derive(dataclasses.replace(config, **changes))


def cycle_steps(config: Config) -> int:
    """Environment steps from one compiled call to the next, in whole steps of all environments."""
    steps = config.updates_per_cycle / config.updates_per_step
    return config.num_envs * max(1, math.ceil(steps / config.num_envs - 1e-9))


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _keep_exploring(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Falls back to epsilon if the user switched off what the preset explores with."""
    config = Config(**defaults | given)
    source = config.noisy if config.exploration == "greedy" else config.has_uncertainty
    return defaults if source else defaults | {"exploration": "epsilon"}


def _refuse_inapplicable(
    layer: Layer, config: Config, as_written: Config, resuming: bool = False
) -> None:
    for name in layer.values:
        only = ABOUT[name].only
        if resuming and layer.places:
            continue  # The first command may have overridden part of its file; so may this one.
        if only and not only.holds(config) and not only.holds(as_written):
            raise layer.error(
                name,
                f"{name} has no effect on this {config.agent} run: it applies only to "
                f"{only.text}. Remove it.",
            )


def _without_inapplicable(config: Config) -> Config:
    """Resets what has no effect, so that a run equals the run that its config.yaml describes."""
    while True:
        kept = {name: getattr(config, name) for name in ABOUT if config.applies(name)}
        reset = Config(**kept, observation_kind=config.observation_kind)
        if reset == config:
            return config
        config = reset


def _derive(config: Config) -> Config:
    def fill(config: Config, **values: Any) -> Config:
        unset = {name: value for name, value in values.items() if getattr(config, name) is None}
        return dataclasses.replace(config, **unset)

    horizon = round(1 / max(1 - config.gamma, 1e-3), 6)
    config = fill(
        config,
        updates_per_cycle=max(1, round(config.num_envs * config.updates_per_step)),
        hidden_sizes=_HIDDEN_SIZES_AFTER.get(config.torso, (256,)),
        actor_learning_rate=config.learning_rate,
        value_min=-horizon,
        value_max=horizon,
        sticky_actions=0.0,
    )
    cycle = cycle_steps(config)
    steps = -(-config.steps // cycle) * cycle
    widest = max(config.hidden_sizes, default=1)
    is_small = config.batch_size * config.members * widest**2 < _WORK_FOR_THREADS
    return fill(
        dataclasses.replace(config, steps=steps),
        threads=1 if is_small and config.observation_kind == "vector" else available_cores(),
        learning_rate_decay_steps=steps,
        priority_beta_steps=steps,
        epsilon_decay_steps=max(1, steps // 5),
        eval_every_steps=max(5_000, steps // 10),
        log_every_steps=min(5_000, max(100, steps // 200)),
        checkpoint_every_steps=min(100_000, max(10_000, steps // 5)),
    )


def _refuse_meaningless(c: Config) -> None:
    faults = {
        "noisy and bayesian each define the weights' noise. Switch one off.": c.noisy
        and c.bayesian,
        "double needs a second network. Set target_network=true, or double=false.": c.double
        and not c.target_network,
        f"exploration={c.exploration} needs a model of uncertainty. Set members, dropout_rate "
        "or bayesian, or use exploration=epsilon.": c.exploration in ("thompson", "optimism")
        and not c.has_uncertainty,
        f"value_min ({c.value_min}) must be below value_max ({c.value_max}).": c.value_min
        >= c.value_max,
        "epsilon_schedule=exponential needs epsilon_start and epsilon_end above 0.": (
            c.epsilon_schedule == "exponential" and min(c.epsilon_start, c.epsilon_end) == 0
        ),
        "dropout_rate needs a hidden layer. Set hidden_sizes.": c.dropout_rate > 0
        and not c.hidden_sizes,
        f"action_layer must be at most {len(c.hidden_sizes) + 1} with these hidden_sizes.": (
            c.action_layer > len(c.hidden_sizes) + 1
        ),
        f"torso={c.torso} needs image observations. Use torso=mlp, or pixels=true.": (
            c.torso in ("nips", "nature") and c.observation_kind == "vector"
        ),
        f"env_workers must be at most num_envs ({c.num_envs}).": c.env_workers > c.num_envs,
        "batch_norm needs a batch_size above 1.": c.batch_norm and c.batch_size == 1,
    }
    for message, present in faults.items():
        if present:
            raise UsageError(message)
