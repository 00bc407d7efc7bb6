"""How much memory a replay buffer takes, and whether the machine has it."""

from tfrl.common.errors import UsageError
from tfrl.common.process import machine_bytes
from tfrl.experience.buffer import Extras, stored_fields
from tfrl.experience.frames import frames_in
from tfrl.experience.sampler import Storage
from tfrl.experience.store import bytes_per_row
from tfrl.spaces.interface import Interface

_BYTES_PER_PRIORITY = 32
_BYTES_BESIDE_A_LOGGED_ROW = 64
MOST_LOGGED_ROWS = 50_000_000


def replay_bytes(
    storage: Storage,
    interface: Interface,
    extras: Extras,
    memory_width: int,
    is_known_stack: bool,
) -> int:
    """When full. Planes that come first are taken for frames, except three, which are colours."""
    row = bytes_per_row(interface.leaves, stored_fields(interface, extras, memory_width))
    for camera in (leaf for leaf in interface.leaves if leaf.is_camera):
        frames = frames_in(camera)
        is_stack = frames != 3 or is_known_stack or len(camera.shape) == 4
        row += camera.size * camera.stored_dtype.itemsize // (frames if is_stack else 1)
    return storage.capacity * (row + _BYTES_PER_PRIORITY * (storage.priority_alpha is not None))


def comfortable_capacity(capacity: int, needed: int) -> int:
    """What a default capacity shrinks to. The rest of the memory is for everything else."""
    fitting = int(capacity * 0.5 * machine_bytes() / needed)
    return capacity if fitting >= capacity else max(1, int(float(f"{fitting:.2g}")))


def refuse_if_too_large(setting: str, capacity: int, needed: int) -> None:
    memory = machine_bytes()
    if needed > 0.9 * memory:
        fitting = int(capacity * 0.7 * memory / needed)
        raise UsageError(
            f"{setting}={capacity} needs {needed / 1e9:,.1f} GB, but this machine has "
            f"{memory / 1e9:,.1f} GB in all. Set it to about {fitting} or less."
        )


def refuse_large_dataset(name: str, rows: int, bytes_per_row: int) -> None:
    """It is held as it was read, and in a store with each observation twice."""
    needed, memory = rows * (3 * bytes_per_row + _BYTES_BESIDE_A_LOGGED_ROW), machine_bytes()
    if rows > MOST_LOGGED_ROWS or needed > 0.7 * memory:
        raise UsageError(
            f"{name} has {rows:,} rows, which need about {needed / 1e9:,.1f} GB. The limits are "
            f"{MOST_LOGGED_ROWS:,} rows and 70% of this machine's {memory / 1e9:,.1f} GB. Keep "
            "its newest episodes."
        )
