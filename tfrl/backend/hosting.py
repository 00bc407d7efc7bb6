"""What a command changes in its own process, to start sooner and to print less noise.

Until `take_over_the_process` is called, tfrl is a library, and nothing here has any effect.
"""

import atexit
import contextlib
import ctypes
import gc
import logging
import os
import platform
import sys
import tempfile
import warnings
from collections.abc import Iterator

from tfrl.common import terminal

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.

owns_the_process = False


def take_over_the_process() -> None:
    global owns_the_process
    owns_the_process = True
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    warnings.showwarning = lambda message, *_, **__: terminal.say(f"warning: {message}")
    atexit.register(gc.freeze)  # Collecting TensorFlow's modules would delay the exit.


@contextlib.contextmanager
def importing() -> Iterator[None]:
    """Goes around TensorFlow's import."""
    if not owns_the_process:
        yield
        return
    sets_the_level = "tensorflow" not in sys.modules and "TF_CPP_MIN_LOG_LEVEL" not in os.environ
    if sets_the_level:
        os.environ["TF_CPP_MIN_LOG_LEVEL"] = "3"
    with _without_collecting(), quietly(), _without_keras_3():
        yield
    if sets_the_level:
        logging.getLogger("tensorflow").setLevel(logging.ERROR)


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Holds back stderr, where C++ writes before any log level applies. A failure shows it."""
    if not owns_the_process:
        yield
        return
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
def _without_collecting() -> Iterator[None]:
    """Collecting among the million objects that the import makes slows it by a fifth."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()  # With `unfreeze`, this moves them to the oldest generation without a visit.
        gc.unfreeze()
        gc.enable()


@contextlib.contextmanager
def _without_keras_3() -> Iterator[None]:
    """TensorFlow preloads Keras 3 if it can, which takes a third of its import."""
    preloaded = "keras.src.optimizers"
    is_hidden = preloaded not in sys.modules
    if is_hidden:
        sys.modules[preloaded] = None  # type: ignore[assignment]
    try:
        yield
    finally:
        if is_hidden:
            del sys.modules[preloaded]


def keep_freed_memory() -> None:
    """glibc would hand each update's activations back to the kernel, and fault them in again."""
    if owns_the_process and platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
