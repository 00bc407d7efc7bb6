"""Which arrays are pictures or boards, and which of their axes are channels."""

import math
from typing import NamedTuple

import numpy as np
from gymnasium import spaces

_FEW_CHANNELS = 4
_SMALLEST_BOARD = 5
_SMALLEST_CAMERA = 32
# By rank and by the place of the channels: the axes of height, width and then channels. The first
# axis of rank 4 is a stack of frames.
_AXES = {
    (2, "first"): (0, 1),
    (2, "last"): (0, 1),
    (3, "first"): (1, 2, 0),
    (3, "last"): (0, 1, 2),
    (4, "first"): (2, 3, 0, 1),
    (4, "last"): (1, 2, 0, 3),
}


class Picture(NamedTuple):
    axes: tuple[int, ...]
    height: int
    width: int
    channels: int
    is_camera: bool  # Or else a board, in which each cell counts.

    @property
    def may_be_stacked(self) -> bool:
        """Whether the array's first axis could hold successive frames."""
        return self.axes[0] != 0


def picture_of(space: spaces.Space, channels: str, is_whole: bool) -> Picture | None:
    """`is_whole` says that `space` is the whole observation, and not a part of one."""
    shape = tuple(space.shape or ())
    if channels == "none" or not 2 <= len(shape) <= 4:
        return None
    if channels == "lone_image":
        if not (is_whole and is_byte_image(space)):
            return None
        is_first = shape[-1] > _FEW_CHANNELS and shape[0] < shape[-1]
        return _laid_out(shape, "first" if is_first else "last")._replace(is_camera=True)
    if isinstance(space, spaces.MultiDiscrete) and (np.ptp(space.nvec) or np.ptp(space.start)):
        return None
    if channels != "guess":
        return _laid_out(shape, channels)
    picture = _laid_out(shape, _guess_channels(shape[-3:]))
    if len(shape) == 2 and isinstance(space, spaces.Box) and space.dtype.kind == "f":
        # Small or unbounded tables of floats are mostly rows of features.
        return picture if picture.is_camera and space.is_bounded() else None
    is_large_enough = min(picture.height, picture.width) >= _SMALLEST_BOARD
    return picture if is_large_enough or is_byte_image(space) else None


def is_byte_image(space: spaces.Space) -> bool:
    return isinstance(space, spaces.Box) and space.dtype == np.uint8 and len(space.shape) == 3


def _guess_channels(shape: tuple[int, ...]) -> str:
    first, middle, last = shape[0], shape[1], shape[-1]
    if last <= _FEW_CHANNELS:
        return "last"
    is_square_before = first == middle and first > _FEW_CHANNELS
    return "first" if not is_square_before and (middle == last or first < last) else "last"


def _laid_out(shape: tuple[int, ...], channels: str) -> Picture:
    axes = _AXES[len(shape), channels]
    height, width, *others = (shape[axis] for axis in axes)
    return Picture(axes, height, width, math.prod(others), min(height, width) >= _SMALLEST_CAMERA)
