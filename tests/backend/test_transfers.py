"""What goes to the device and back, and what stays there."""

import collections
import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf
from gymnasium import spaces
from helpers import CHOICE, tiny_fit
from tensorflow.python.framework import constant_op, ops
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import tfrl
from tfrl.backend.calls import Signature
from tfrl.backend.devices import Device


@pytest.mark.parametrize("overlap", [False, True], ids=["in turn", "overlap"])
@pytest.mark.parametrize("agent", ["dqn", "per_dqn"])
def test_a_cycle_makes_one_copy_each_way(gpu, monkeypatch, agent, overlap):
    copies, by_cycle = collections.Counter(), []

    def count(owner, name, direction):
        original = getattr(owner, name)

        def counted(*arguments, **options):
            copies[direction] += 1
            return original(*arguments, **options)

        monkeypatch.setattr(owner, name, counted)

    def note(progress):
        by_cycle.append((copies.pop("in", 0), copies.pop("out", 0)))

    count(constant_op, "convert_to_eager_tensor", "in")
    count(tf.__internal__, "EagerTensor", "in")
    count(ops._EagerTensorBase, "_numpy", "out")
    tiny_fit(
        agent,
        "CartPole",
        steps=40,
        overlap=overlap,
        updates_per_cycle=1,
        updates_per_step=0.5,
        log_every_steps=1_000,
        callback=note,
    )
    # Priorities must be back before the next batch is drawn, so they cannot ride with the actions.
    back = 2 if overlap and agent == "per_dqn" else 1
    assert by_cycle[-7:-1] == [(1, back)] * 6


def test_an_image_export_convolves_only_its_batch():
    images = spaces.Box(0, 255, (2, 12, 12), np.uint8)
    tfrl.Agent("dqn", images, CHOICE, torso="nips", replay_capacity=8).export("policy")
    model = tf.saved_model.load("policy")
    whole = convert_variables_to_constants_v2(model.signatures["serving_default"])
    convolved = [op.inputs[0] for op in whole.graph.get_operations() if op.type == "Conv2D"]
    inputs_of_convolutions = whole.prune(whole.inputs, convolved)
    for size in (1, 3):
        batch = tf.zeros([size, *images.shape], tf.uint8)
        assert [len(x) for x in inputs_of_convolutions(batch)] == [size, size]


@pytest.mark.parametrize(("pads", "rows_run"), [(True, [2, 3]), (False, [1, 3])])
def test_the_host_pads_a_lone_image_where_that_is_faster(pads, rows_run):
    def rows(**inputs):
        observation = inputs["observation"]
        return {"rows": tf.fill(tf.shape(observation)[:1], tf.shape(observation)[0])}

    spec = tf.TensorSpec([None, 4, 4, 1], tf.uint8)
    traced = tf.function(rows).get_concrete_function(observation=spec)
    signature = Signature.of(traced, Device("cpu", "", 1, pads_lone_images=pads))
    for size, run in zip((1, 3), rows_run, strict=True):
        outputs = signature({"observation": np.zeros((size, 4, 4, 1), np.uint8)})
        assert outputs["rows"].tolist() == [run] * size


ON_A_SECOND_DEVICE = """
import tensorflow as tf
from helpers import CHOICE, VECTOR, tiny_fit
from tensorflow.python.eager import context

import tfrl

(cpu,) = tf.config.list_physical_devices("CPU")
tf.config.set_logical_device_configuration(cpu, [tf.config.LogicalDeviceConfiguration()] * 2)
tf.config.set_soft_device_placement(False)
call = context.Context.call_function


def watched(self, name, tensor_inputs, num_outputs):
    outputs = call(self, name, tensor_inputs, num_outputs)
    if any(part in str(name) for part in ("cycle", "serve", "signature")):
        print(*(tensor.device[-5:] for tensor in [*tensor_inputs, *outputs]))
    return outputs


context.Context.call_function = watched
with tf.device("/CPU:1"):
    tiny_fit("noisy_dqn", "CartPole", steps=24, execution="xla", logdir="run")
    tiny_fit("sac", "toys:LitSide", env_kwargs={"continuous": True}, steps=24)
    policy = tfrl.load("run")
    agent = tfrl.Agent("bayes_dqn", VECTOR, CHOICE, samples=2, execution="graph", warmup_steps=0)
# What was made on a device stays there outside the scope.
policy.act([0, 0, 0, 0])
agent.observe([0, 0, 0], agent.act([0, 0, 0]), 1.0, [0, 0, 0], terminated=True)
agent.learn()
agent.export("policy")
print(*(one.device[-5:] for one in agent._trainer.agent.model.variables.values()))
"""


@pytest.mark.slow
@pytest.mark.long
def test_everything_stays_on_a_second_device_without_soft_placement():
    done = subprocess.run(
        [sys.executable, "-c", ON_A_SECOND_DEVICE], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert len(done.stdout.splitlines()) > 20
    assert set(done.stdout.split()) == {"CPU:1"}
