"""The settings of a network. This file does not import TensorFlow."""

from dataclasses import dataclass

from tfrl.config.fields import POSITIVE, Condition, derived, refuse_if, setting
from tfrl.experience.settings import RECURRENT

# Filters, kernel size and stride.
CONVOLUTIONS = {
    "slim": [(8, 8, 4), (16, 4, 2)],
    "motion": [(8, 8, 4), (32, 4, 2)],
    "nips": [(16, 8, 4), (32, 4, 2)],
    "nature": [(32, 8, 4), (64, 4, 2), (64, 3, 1)],
    "board": [(16, 3, 1)],
    "wide_board": [(96, 4, 1)],
}
BUILT_IN_TORSOS = ("mlp", *CONVOLUTIONS)
_HIDDEN_SIZES_AFTER = {"nature": (512,), "board": (128,), "wide_board": (128,), "mlp": (256, 256)}
_NOT_ATARI = Condition("tasks other than Atari games", lambda c: c.observation_kind != "atari")


# fmt: off
@dataclass(frozen=True)
class InputSettings:
    """What precedes the hidden layers"""

    torso: str = setting("mlp", "What precedes the hidden layers: mlp (nothing), board, wide_board, slim, motion (for a stack of grey frames), nips, nature or module:name.", choices=BUILT_IN_TORSOS, takes_code=True, inherited=True)
    normalize_observations: bool = setting(False, "Standardise by running moments, which the export holds frozen. Large pictures of bytes are only divided by 255.", only=_NOT_ATARI, inherited=True)
    channels: str = "guess"  # The setting of how observations are read.
    curiosity: float = 0.0  # The setting of the Q agents.
    observation_kind: str = "vector"  # No setting, but a fact about the task.

    def __post_init__(self) -> None:
        refuse_if(self.torso in CONVOLUTIONS and self.observation_kind == "vector", f"torso={self.torso} needs image observations. Use torso=mlp, channels or pixels=true.")

    @property
    def has_convolutions(self) -> bool:
        return self.observation_kind != "vector" and self.torso != "mlp"


@dataclass(frozen=True)
class NetworkSettings:
    """Network"""

    hidden_sizes: tuple[int, ...] = derived(lambda c: _HIDDEN_SIZES_AFTER.get(c.torso, (256,)), "Dense layers after the torso. Default: 256 after slim, motion or nips, 512 after nature.", POSITIVE, inherited=True)
    activation: str = setting("relu", "Of hidden layers and convolutions.", choices=("relu", "tanh", "elu", "gelu", "silu"), inherited=True)
    layer_norm: bool = setting(False, "Normalise each hidden layer before its activation.", inherited=True)
    initializer: str = setting("he", "Initial hidden weights; fan_in is uniform in +-1/sqrt(inputs).", choices=("he", "glorot", "fan_in", "orthogonal"))
    output_initializer: str = setting("zero", "Initial output weights; small is uniform in +-0.003.", choices=("zero", "small", "he", "glorot", "fan_in"))


@dataclass(frozen=True)
class MemorySettings:
    """Memory"""

    recurrent: str = setting("none", "A recurrent layer after the torso.", choices=("none", "gru", "lstm"), inherited=True)
    memory_size: int = setting(64, "Its units.", POSITIVE, only=RECURRENT, inherited=True)

    @property
    def width(self) -> int:
        """Of what one recurrent layer carries."""
        return self.memory_size * {"none": 0, "gru": 1, "lstm": 2}[self.recurrent]
# fmt: on
