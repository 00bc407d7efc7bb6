"""How the spaces of an environment are read."""

from dataclasses import dataclass

from tfrl.config.fields import POSITIVE, setting


# fmt: off
@dataclass(frozen=True)
class SpaceSettings:
    """How observations are read"""

    observation_keys: tuple[str, ...] = setting((), "Use only these keys of a Dict observation. Write a nested one as outer.inner.", inherited=True)
    channels: str = setting("guess", "Where an array that could be a picture has its channels; none flattens it. With lone_image, only an observation that is one uint8 array of rank 3 is a picture.", choices=("guess", "first", "last", "none", "lone_image"), inherited=True)
    one_hot_limit: int = setting(1_024, "Categories with more values than this get an embedding.", POSITIVE, inherited=True)
    action_mask: bool | None = setting(None, "Obey info['action_mask'], env.action_masks() or the observation's key action_mask. Default: if the first reset offers one.")
    sets: tuple[str, ...] = setting((), "Arrays whose rows are interchangeable items, padded with rows of zeros. A Sequence is a set without being named; with the word ignore, it is left out.", inherited=True)
    pick_from: str | None = setting(None, "The set whose rows the Discrete action chooses among. A lone one is named observation.", inherited=True)
# fmt: on


# For those who only pass observations on, such as a loaded policy.
PLAIN_SPACES = SpaceSettings(channels="lone_image", one_hot_limit=2**31, action_mask=False)
