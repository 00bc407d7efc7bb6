import numpy as np
import pytest
import tensorflow as tf

from tfrl.backend import calls
from tfrl.backend.packing import Packing, pack

NARROW = ["bool", "int8", "int16", "uint8", "uint16", "float16"]
WIDE = ["int32", "int64", "uint32", "uint64", "float32", "float64"]
SHAPES = [(), (1,), (3,), (5, 13), (2, 0)]


def arrays_of(dtypes):
    """Random bits, so that signs, high bytes and NaNs are among them."""
    rng, arrays = np.random.default_rng(0), {}
    for name in dtypes:
        for shape in SHAPES:
            size = int(np.prod(shape)) * np.dtype(name).itemsize
            data = rng.integers(2 if name == "bool" else 256, size=size, dtype=np.uint8)
            arrays[f"{name}{shape}"] = data.view(name).reshape(shape)
    return arrays


def assert_arrived(sent, received):
    sent = sent.astype({"bool": np.uint8, "int32": np.int64}.get(sent.dtype.name, sent.dtype))
    assert (received.dtype, received.shape) == (sent.dtype, sent.shape)
    assert received.tobytes() == sent.tobytes(), sent.dtype


@pytest.mark.parametrize("is_xla", [False, True], ids=["graph", "xla"])
def test_every_dtype_reaches_the_graph_bit_for_bit(is_xla):
    arrays = arrays_of(NARROW + WIDE)
    packing = Packing(arrays)
    unpack = tf.function(packing.unpack, jit_compile=is_xla, autograph=False)
    for name, tensor in unpack(packing.to_device(tf.nest.flatten(arrays))).items():
        assert_arrived(arrays[name], np.asarray(tensor))


@pytest.mark.parametrize("execution", ["eager", "graph", "xla"])
def test_outputs_come_back_bit_for_bit(execution):
    arrays, layouts = arrays_of(WIDE), []
    packing = Packing(arrays)

    def echo(words):
        words, layout = pack(packing.unpack(words))
        layouts.append(layout)
        return words

    call = calls.compiled(echo, [packing.spec], execution)
    words = call(packing.to_device(tf.nest.flatten(arrays))).numpy()
    for name, received in layouts[0].read(words).items():
        assert_arrived(arrays[name], received)
