"""Starts TensorFlow on the device that was asked for, taking no more of a GPU than is needed."""

import contextlib
import dataclasses
import os
import subprocess
import sys
import threading
import warnings
from collections.abc import Iterator
from typing import Any

from tfrl.backend import hosting
from tfrl.common.errors import UsageError, how_to_install
from tfrl.common.process import available_cores

_GPU_EXTRA = f"On Linux or WSL2, the 'gpu' extra adds CUDA. {how_to_install('gpu')}"
_FIRST_WITH_BFLOAT16 = (8, 0)


@dataclasses.dataclass(frozen=True)
class Device:
    kind: str  # "cpu" or "gpu"
    name: str  # TensorFlow's; empty where it would choose this device by itself.
    threads: int
    # On some CPUs oneDNN convolves one image a hundred times slower than two.
    pads_lone_images: bool

    def scope(self) -> contextlib.AbstractContextManager[Any]:
        """The context for everything that tfrl runs on this device."""
        return self._scope() if self.name else contextlib.nullcontext()

    @contextlib.contextmanager
    def _scope(self) -> Iterator[None]:
        from tfrl.backend import tf

        with (
            tf.device(self.name),
            _FULL_PRECISION if self.kind == "gpu" else contextlib.nullcontext(),
        ):
            yield


def usual_execution(kind: str, has_convolutions: bool) -> str:
    """A fixed rule, never a timing, because each mode gives different bits."""
    return "graph" if has_convolutions and kind == "cpu" else "xla"


def open_device(
    wanted: str,
    threads: int | None = None,
    has_convolutions: bool = False,
    mixed_precision: bool = False,
) -> Device:
    """What the host program has chosen stands: which GPUs are visible, and their memory."""
    if has_convolutions and "tensorflow" not in sys.modules:
        # Read at import. On a CPU, oneDNN's convolutions take two thirds of the time of XLA's.
        os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "1")
        hosting.keep_freed_memory()
    from tfrl.backend.libraries import build_flags, eager_context, tf

    with hosting.quietly():
        gpus = tf.config.get_visible_devices("GPU")
    if wanted == "gpu" and not gpus:
        raise UsageError(f"device=gpu, but TensorFlow finds no GPU. {_why_no_gpu(tf)}")
    if wanted == "auto" and not tf.config.list_physical_devices("GPU") and _has_nvidia_gpu():
        warnings.warn(
            f"This machine has a GPU, but TensorFlow cannot load CUDA, and uses the CPU. "
            f"{_GPU_EXTRA} device=cpu silences this.",
            stacklevel=1,
        )
    with hosting.quietly():
        _configure(tf, gpus, wanted, threads)
    scoped = eager_context.context().device_spec  # The host may have called us within tf.device.
    kind = "gpu" if gpus and wanted != "cpu" else "cpu"
    if wanted == "auto" and scoped.device_type:
        kind = scoped.device_type.lower()
    if mixed_precision and kind == "gpu":
        _require_bfloat16(tf, gpus[scoped.device_index or 0])
    name = f"/{kind.upper()}:0" if gpus else ""
    return Device(
        kind,
        scoped.to_string() if scoped.device_type == kind.upper() else name,
        tf.config.threading.get_intra_op_parallelism_threads() or available_cores(),
        pads_lone_images=kind == "cpu" and build_flags.IsMklEnabled(),
    )


def _configure(tf: Any, gpus: list[Any], wanted: str, threads: int | None) -> None:
    """TensorFlow refuses each of these once it has started, as in a process's second run."""
    with contextlib.suppress(RuntimeError):  # Starting opens every GPU that is visible.
        if wanted == "cpu" and gpus:
            tf.config.set_visible_devices([], "GPU")
        elif gpus and not any(_is_configured(tf, gpu) for gpu in gpus):
            if gpus == tf.config.list_physical_devices("GPU"):
                tf.config.set_visible_devices(gpus[0], "GPU")
            for gpu in tf.config.get_visible_devices("GPU"):
                tf.config.experimental.set_memory_growth(gpu, True)
    with contextlib.suppress(RuntimeError):
        if threads:
            tf.config.threading.set_intra_op_parallelism_threads(threads)
            tf.config.threading.set_inter_op_parallelism_threads(1)
        elif not tf.config.threading.get_intra_op_parallelism_threads():
            # TensorFlow's own count misses a container's quota.
            tf.config.threading.set_intra_op_parallelism_threads(available_cores())
    tf.config.list_logical_devices()  # Starts it, while its notices are held back.


def _is_configured(tf: Any, gpu: Any) -> bool:
    has_cap = tf.config.get_logical_device_configuration(gpu) is not None
    return has_cap or tf.config.experimental.get_memory_growth(gpu) is not None


def _require_bfloat16(tf: Any, gpu: Any) -> None:
    details = tf.config.experimental.get_device_details(gpu)
    major, minor = details.get("compute_capability", _FIRST_WITH_BFLOAT16)
    if (major, minor) < _FIRST_WITH_BFLOAT16:
        raise UsageError(
            f"mixed_precision needs bfloat16, which NVIDIA's GPUs have from compute capability "
            f"8.0 on. This {details.get('device_name', 'GPU')} has {major}.{minor}. Set "
            "mixed_precision=false."
        )


def _why_no_gpu(tf: Any) -> str:
    if tf.config.list_physical_devices("GPU"):
        return "It is hidden from this process, by your program or by an earlier device=cpu."
    return f"Use device=cpu, or check nvidia-smi. {_GPU_EXTRA}"


def _has_nvidia_gpu() -> bool:
    if os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    try:
        listing = subprocess.run(["nvidia-smi", "-L"], capture_output=True, timeout=10).stdout
    except (OSError, subprocess.TimeoutExpired):
        return False
    return listing.startswith(b"GPU ")


class _FullPrecision:
    """Keeps TensorFloat-32 off while any call is in progress, since it changes greedy actions.

    TensorFlow has one switch for the whole process, so the host's choice is put back afterwards.
    """

    def __init__(self) -> None:
        self._lock, self._calls, self._was_on = threading.Lock(), 0, False

    def __enter__(self) -> None:
        from tfrl.backend import tf

        with self._lock:
            if not self._calls:
                self._was_on = tf.config.experimental.tensor_float_32_execution_enabled()
                tf.config.experimental.enable_tensor_float_32_execution(False)
            self._calls += 1

    def __exit__(self, *exception: object) -> None:
        from tfrl.backend import tf

        with self._lock:
            self._calls -= 1
            if not self._calls:
                tf.config.experimental.enable_tensor_float_32_execution(self._was_on)


_FULL_PRECISION = _FullPrecision()
