"""Where and how TensorFlow runs."""

from dataclasses import dataclass
from typing import Any

from tfrl.common.process import available_cores
from tfrl.config.fields import POSITIVE, derived, setting

# Multiply-adds in a forward pass below which a second thread costs more than it gains.
_WORK_FOR_THREADS = 8_000_000


def useful_threads(c: Any, networks: int = 1) -> int:
    work = c.batch_size * networks * max(c.hidden_sizes, default=1) ** 2
    is_small = work < _WORK_FOR_THREADS and c.observation_kind in ("vector", "board")
    return 1 if is_small else available_cores()


# fmt: off
@dataclass(frozen=True)
class DeviceSettings:
    """Device"""

    device: str = setting("auto", "Where the networks run.", choices=("auto", "cpu", "gpu"), resumable=True)
    threads: int = derived(useful_threads, "TensorFlow's CPU threads. Default: 1 for small networks, else one per core.", POSITIVE, resumable=True)
    execution: str | None = setting(None, "How updates run. Default: graph for convolutions on a CPU, else xla.", choices=("xla", "graph", "eager"), resumable=True)
    mixed_precision: bool = setting(False, "Multiply in bfloat16 while training, for GPUs. Weights, losses and exports stay float32.", resumable=True)
# fmt: on
