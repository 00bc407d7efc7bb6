"""Mixed precision, chosen when a function is traced, so that one model serves both kinds.

bfloat16 has float32's range, so it needs no loss scaling. A Keras dtype policy would also put it
into the export.
"""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

from tfrl.backend import tf

_is_mixed = contextvars.ContextVar("is_mixed", default=False)


@contextlib.contextmanager
def mixed(enabled: bool) -> Iterator[None]:
    token = _is_mixed.set(enabled)
    try:
        yield
    finally:
        _is_mixed.reset(token)


def product(multiply: Callable[..., tf.Tensor], x: tf.Tensor, kernel: tf.Tensor) -> tf.Tensor:
    if not _is_mixed.get():
        return multiply(x, kernel)
    return tf.cast(multiply(tf.cast(x, tf.bfloat16), tf.cast(kernel, tf.bfloat16)), tf.float32)
