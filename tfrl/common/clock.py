"""The clock of a time budget. All of a cluster's processes can compare its readings."""

import math
import time


def now() -> float:
    return time.time()


def as_duration(seconds: float) -> str:
    """As `time_budget` takes it, rounded up."""
    for unit, size in (("h", 3_600), ("m", 60)):
        if seconds >= 3 * size or (seconds >= size and not seconds % size):
            return f"{math.ceil(seconds / size)}{unit}"
    return f"{math.ceil(seconds) if seconds > 10 else seconds:.3g}s"
