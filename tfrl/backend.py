"""TensorFlow and Keras 2, imported here and nowhere else, without their start-up notices.

Importing this module takes seconds, so whatever can fail on bad input runs before it.
"""

import contextlib
import functools
import gc
import logging
import os
import sys
import tempfile
import warnings
from collections.abc import Iterator
from typing import Any


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Holds back stderr, where C++ writes before any log level applies; a failure shows it."""
    sys.stderr.flush()
    with tempfile.TemporaryFile() as held, warnings.catch_warnings():
        warnings.simplefilter("ignore")
        stderr = os.dup(2)
        os.dup2(held.fileno(), 2)
        try:
            yield
            sys.stderr.flush()
            held.truncate(0)
        finally:
            os.dup2(stderr, 2)
            os.close(stderr)
            held.seek(0)
            sys.stderr.write(held.read().decode(errors="replace"))


@contextlib.contextmanager
def _without_keras_3() -> Iterator[None]:
    """TensorFlow preloads Keras 3 if it can, a third of its import. `tf.keras` loads it anyway."""
    preloaded = "keras.src.optimizers"
    is_hidden = preloaded not in sys.modules
    if is_hidden:
        sys.modules[preloaded] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[preloaded]


_is_ours = "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ
if _is_ours:
    os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
_was_collecting = gc.isenabled()
gc.disable()  # Collecting among the million objects that the import makes slows it by a fifth.
try:
    with quietly(), _without_keras_3():
        import tensorflow as tf
        import tf_keras as keras
        from tensorflow.core.protobuf import saved_model_pb2
        from tensorflow.python.eager import context as eager_context
        from tensorflow.python.eager import executor as eager_executor
finally:
    if not gc.get_freeze_count():  # Moves them to the oldest generation without a visit.
        gc.freeze()
        gc.unfreeze()
    if _was_collecting:
        gc.enable()
if _is_ours:
    tf.get_logger().setLevel(logging.ERROR)


@functools.cache
def distributions() -> Any:
    """TensorFlow Probability's, which only the agents that need them wait for."""
    with quietly():
        import tensorflow_probability as tfp

        tfp.distributions.Normal  # noqa: B018 - the package loads on first use.
    return tfp.distributions


__all__ = [
    "distributions",
    "eager_context",
    "eager_executor",
    "keras",
    "quietly",
    "saved_model_pb2",
    "tf",
]
