"""The moments at which a program that owns its process may want to change it.

As a library, tfrl changes nothing. The commands put their own `Host` in place.
"""

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

Context = Callable[[], contextlib.AbstractContextManager[Any]]


class Host(NamedTuple):
    importing: Context = contextlib.nullcontext  # Around TensorFlow's import.
    quietly: Context = contextlib.nullcontext  # Around calls in which TensorFlow prints notices.
    before_convolutions: Callable[[], None] | None = None


host = Host()


def use(new: Host) -> None:
    global host
    host = new
