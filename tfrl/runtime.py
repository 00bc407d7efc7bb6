"""Starts TensorFlow with a run's device and threads, and picks the way that updates run."""

import contextlib
import ctypes
import dataclasses
import os
import platform
import sys
from typing import Any

from tfrl.config.resolve import available_cores
from tfrl.config.settings import Config
from tfrl.errors import UsageError

_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # From glibc's malloc.h.


def start(config: Config) -> Config:
    """Returns `config` with the threads and execution mode that are really in use.

    The mode follows a fixed rule, never a timing, because each mode gives different bits.
    """
    has_convolutions = config.observation_kind != "vector" and config.torso != "mlp"
    if has_convolutions and "tensorflow" not in sys.modules:
        # Read at import. On a CPU, oneDNN's convolutions take two thirds of the time of XLA's.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        _keep_freed_memory()
    from tfrl.backend import quietly, tf

    with quietly():
        gpus = tf.config.list_physical_devices("GPU")
        # Each of these is refused once TensorFlow has started, as in a process's second run.
        with contextlib.suppress(RuntimeError):
            for gpu in gpus:
                tf.config.experimental.set_memory_growth(gpu, True)
        with contextlib.suppress(RuntimeError):
            tf.config.threading.set_intra_op_parallelism_threads(config.threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        tf.add(1.0, 1.0)
    if config.device == "gpu" and not gpus:
        raise UsageError(
            "device=gpu, but TensorFlow finds no GPU. Use device=cpu, or check nvidia-smi and "
            'install the CUDA libraries from the source folder: pip install ".[gpu]"'
        )
    on_cpu = config.device == "cpu" or not gpus
    return dataclasses.replace(
        config,
        threads=tf.config.threading.get_intra_op_parallelism_threads() or available_cores(),
        execution=config.execution or ("graph" if has_convolutions and on_cpu else "xla"),
    )


def device_scope(config: Config) -> Any:
    """TensorFlow prefers a GPU by itself, so only `cpu` needs saying."""
    from tfrl.backend import tf

    return tf.device("/CPU:0") if config.device == "cpu" else contextlib.nullcontext()


def _keep_freed_memory() -> None:
    """glibc would hand each update's activations back to the kernel, and fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_THRESHOLD, 32 << 20)
        mallopt(_M_TRIM_THRESHOLD, 256 << 20)
