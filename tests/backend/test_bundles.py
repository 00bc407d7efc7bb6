import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from tfrl.backend import keras, tf
from tfrl.backend.optimizers import Bundles, slots

SHAPES = {"kernel": (2, 3, 4), "shared": (5,), "large": (2, 100, 100), "bias": (2, 1, 4), "one": ()}
MEMBERS = {name: 2 if len(shape) == 3 else 1 for name, shape in SHAPES.items()}


def drawn(seed):
    rng = np.random.default_rng(seed)
    return {name: np.float32(rng.normal(size=shape)) for name, shape in SHAPES.items()}


@pytest.mark.parametrize("kind", ["Adam", "RMSprop"])
def test_bundled_steps_and_their_state_are_those_of_separate_variables(kind):
    ours, twin = ({name: tf.Variable(x) for name, x in drawn(0).items()} for _ in range(2))
    bundles = Bundles(ours, MEMBERS)
    assert [tuple(x.shape) for x in bundles.variables] == [(2, 100, 100), (1, 1, 6), (2, 1, 16)]
    assert bundles.is_stacked == [True, False, True]
    bundled, plain = (getattr(keras.optimizers, kind)(0.1, jit_compile=False) for _ in range(2))
    for seed in (1, 2):
        gradients = [tf.constant(one) for one in drawn(seed).values()]
        plain.apply_gradients(zip(gradients, twin.values(), strict=True))
        bundled.apply_gradients(zip(bundles.join(gradients), bundles.variables, strict=True))
        bundles.hand_out()
    velocities = bundles.by_name(slots(bundled)["velocities"])
    for name, velocity in zip(SHAPES, slots(plain)["velocities"], strict=True):
        assert_allclose(ours[name].numpy(), twin[name].numpy(), atol=1e-6)
        assert_allclose(velocities[name].numpy(), velocity.numpy(), rtol=1e-6)

    for name, value in drawn(3).items():
        velocities[name].assign(value)
    for name, value in drawn(3).items():
        assert_array_equal(velocities[name].numpy(), value)


def test_a_variable_with_a_constraint_is_left_to_the_optimizer():
    positive = tf.Variable([1.0], constraint=tf.nn.relu)
    assert Bundles({"positive": positive}, {"positive": 1}).variables[0] is positive
