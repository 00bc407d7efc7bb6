"""How much memory a replay buffer takes, and whether the machine has it."""

import contextlib
from pathlib import Path

import psutil

from tfrl.common.errors import UsageError
from tfrl.experience.replay import Extras, stored_fields
from tfrl.experience.settings import ReplaySettings
from tfrl.experience.store import bytes_per_row, frames_per_image
from tfrl.spaces.interface import Interface

_CGROUP_LIMITS = ("/sys/fs/cgroup/memory.max", "/sys/fs/cgroup/memory/memory.limit_in_bytes")
_BYTES_PER_PRIORITY = 32


def replay_bytes(
    settings: ReplaySettings, interface: Interface, extras: Extras, is_known_stack: bool
) -> int:
    """When full. Planes that come first are taken for frames, except three, which are colours."""
    observations = interface.observations
    row = bytes_per_row(observations, stored_fields(interface, extras))
    if observations.is_image:
        frames = frames_per_image(observations)
        row += observations.leaves[0].size // (frames if frames != 3 or is_known_stack else 1)
    return settings.replay_capacity * (row + _BYTES_PER_PRIORITY * settings.prioritized)


def refuse_if_too_large(capacity: int, needed: int) -> None:
    memory = psutil.virtual_memory().total
    for path in _CGROUP_LIMITS:
        with contextlib.suppress(OSError, ValueError):
            memory = min(memory, int(Path(path).read_text()))
    if needed > 0.9 * memory:
        fitting = int(capacity * 0.7 * memory / needed)
        raise UsageError(
            f"replay_capacity={capacity} needs {needed / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB in all. Set it to about {fitting} or less."
        )
