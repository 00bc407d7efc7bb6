"""How the spaces of an environment are read."""

from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import POSITIVE, derived, setting

ANY_COUNT = 2**31


def _has_own_torso(c: Any) -> bool:
    return ":" in c.torso


# fmt: off
@dataclass(frozen=True)
class SpaceSettings:
    """How observations are read"""

    observation_keys: tuple[str, ...] = setting((), "Use only these keys of a Dict observation. Write a nested one as outer.inner.", inherited=True)
    channels: str = derived(lambda c: "lone_image" if _has_own_torso(c) else "guess", "Where an array that could be a picture has its channels; none flattens it. With lone_image, only an observation that is one uint8 array of rank 3 is a picture. Default: guess, or lone_image with your own torso.", choices=("guess", "first", "last", "none", "lone_image"), inherited=True)
    one_hot_limit: int = derived(lambda c: ANY_COUNT if _has_own_torso(c) else 1_024, "Categories with more values than this get an embedding. Default: 1,024, or no limit with your own torso.", POSITIVE, inherited=True)
    action_mask: bool = setting(False, "Obey info['action_mask'], env.action_masks() or the observation's key action_mask.")
# fmt: on


# For those who only pass observations on, such as a loaded policy, and for runs of format 1.
PLAIN_SPACES = SpaceSettings(channels="lone_image", one_hot_limit=ANY_COUNT)
