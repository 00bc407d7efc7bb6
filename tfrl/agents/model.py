"""An algorithm's learner behind its encoder, and all their variables by name."""

import pkgutil
from collections.abc import Iterable
from typing import Any

import numpy as np

from tfrl.agents.spec import AgentSpec
from tfrl.algorithms.declaration import REACH
from tfrl.algorithms.learner import Batch, Learner, Setup
from tfrl.backend import keras, tf
from tfrl.backend.devices import Device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import WeightsDoNotFit
from tfrl.config.fields import AUTO
from tfrl.experience.carried import carried_fields
from tfrl.experience.units import pivot_of
from tfrl.losses.values import Tail
from tfrl.networks.encoder import Encoder
from tfrl.networks.models import named_variables
from tfrl.networks.torsos import TorsoSpec
from tfrl.networks.units import Reach
from tfrl.spaces.actions import RowActions

RETURN_UNITS = ("reward_scale", "return_offset", "tail_steepness")  # As in `Rewards.values`.


class Model:
    def __init__(self, spec: AgentSpec, device: Device) -> None:
        self.device, sampler, pace = device, spec.sampler, spec.sampler.pace
        with device.scope():
            self.encoder = Encoder(
                spec.interface,
                sampler.batches.history,
                spec.inputs.normalize_observations,
                shrinks_pictures=spec.inputs.channels != "lone_image",
            )
            returns: list[Any] = [sampler.rewards.reward_scale, 0.0, 1.0]
            self.units: dict[str, tf.Variable] = {}  # Beside the encoder's.
            if sampler.rewards.reward_scale == AUTO:
                returns = [tf.Variable(x, trainable=False) for x in (1.0, 0.0, 1.0)]
                self.units = dict(zip(RETURN_UNITS, returns, strict=True))
            reach = None
            if spec.algorithm.narrows_amounts:
                reach = Reach(pivot_of(spec.interface.actions))
                self.units[REACH] = reach.share
            torso = spec.own_torso or spec.inputs.torso
            leaves, actions = self.encoder.leaves, spec.interface.actions
            picks = actions if isinstance(actions, RowActions) else None
            setup = Setup(
                spec.seed,
                spec.interface.actions,
                TorsoSpec(self.encoder.spec, torso, device.pads_lone_images, leaves, picks),
                returns[0],
                returns[1],
                Tail(returns[2]),
                reach,
                lambda step: pace.updates_until(step) * pace.gradient_steps,
                uses_xla=spec.device.execution == "xla",
            )
            self.guide = setup.guide
            self.learner: Learner = pkgutil.resolve_name(spec.algorithm.learner)(
                spec.settings, setup
            )
            # int32 variables stay on the host, which breaks XLA on a GPU.
            self.updates = tf.Variable(0, False, dtype=tf.int64)
            self.acts = tf.Variable(0, False, dtype=tf.int64)
        self.memory_width = getattr(self.learner, "memory_width", 0)
        self.carried = carried_fields(spec.interface, sampler.batches.history, self.memory_width)
        self.weights = named_variables({"encoder": self.encoder.layers, **self.learner.weights})
        counters = {"updates": self.updates, "acts": self.acts}
        own = {"counters": counters, **self.units}
        self.variables = self.weights | named_variables({**self.learner.training_state, **own})

    def encode(self, batch: dict[str, Any]) -> Batch:
        observation = self.encoder(batch.pop("observation"), may_compile=True)
        if "next_observation" in batch:
            following = self.encoder(batch.pop("next_observation"), may_compile=True)
        else:  # Sequences, in which each row's next observation is a later row.
            assert observation.memory is not None
            sequences, rows = observation.memory.shape[0], batch["reward"].shape[0]
            follows = tf.pad(tf.ones([sequences, rows // sequences]), [[0, 0], [1, 0]])
            whole = observation._replace(follows=follows)
            observation, following = (whole.only(batch.pop(x)) for x in ("rows", "next_rows"))
        return Batch(observation=observation, next_observation=following, **batch)

    def set_units(self, units: dict[str, Any]) -> None:
        """As `Units.values` gives them."""
        self.encoder.assign_moments(units["moments"])
        named = units | dict(zip(RETURN_UNITS, tf.unstack(units["returns"]), strict=True))
        for name, variable in self.units.items():
            variable.assign(named[name], read_value=False)

    def keras_models(self) -> dict[str, keras.Model]:
        return {name: x for name, x in self.learner.weights.items() if isinstance(x, keras.Model)}

    def values(self, names: Iterable[str]) -> Arrays:
        return {name: np.asarray(self.variables[name].numpy()) for name in names}

    def acting_weights(self) -> Arrays:
        groups = ("encoder", *self.units, *self.learner.acting_weights)
        return self.values(name for name in self.variables if name.partition("/")[0] in groups)

    def assign(self, values: Arrays) -> None:
        with self.device.scope():
            for name, value in values.items():
                self.variables[name].assign(value, read_value=False)

    def restore(self, stored: Arrays, names: Iterable[str]) -> None:
        """Assigns the variables `names`, provided that each of their models fits as a whole."""
        needed = {name: tuple(self.variables[name].shape) for name in names}
        groups = {"encoder", *(name.partition("/")[0] for name in needed)}
        found = {name: x.shape for name, x in stored.items() if name.partition("/")[0] in groups}
        for name in sorted(needed.keys() | found.keys()):
            if needed.get(name) != found.get(name):
                raise WeightsDoNotFit(
                    f"The stored weights do not fit this agent: its {name} is "
                    f"{needed.get(name, 'absent')}, and theirs is {found.get(name, 'absent')}. "
                    "Use the same agent, spaces and network settings."
                )
        self.assign({name: stored[name] for name in needed})
