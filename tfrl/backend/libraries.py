"""The only importer of TensorFlow, Keras 2 and TensorFlow Probability."""

import functools
from typing import Any

from tfrl.backend import hosting

with hosting.importing():
    import tensorflow as tf
    import tf_keras as keras
    from tensorflow.compiler.tf2xla.ops import gen_xla_ops as xla_ops
    from tensorflow.core.protobuf import saved_model_pb2
    from tensorflow.core.protobuf.config_pb2 import CallableOptions
    from tensorflow.python.eager import context as eager_context
    from tensorflow.python.eager import executor as eager_executor
    from tensorflow.python.eager import record as tapes
    from tensorflow.python.saved_model.loader_impl import SavedModelLoader
    from tensorflow.python.util import _pywrap_util_port as build_flags

__all__ = [
    "CallableOptions",
    "SavedModelLoader",
    "build_flags",
    "distributions",
    "eager_context",
    "eager_executor",
    "keras",
    "saved_model_pb2",
    "tapes",
    "tf",
    "xla_ops",
]


@functools.cache
def distributions() -> Any:
    """TensorFlow Probability's distributions, imported only for the agents that need them."""
    with hosting.quietly():
        import tensorflow_probability as tfp

        tfp.distributions.Normal  # noqa: B018 - the package loads on first use.
    return tfp.distributions
