"""Proximal policy optimisation (Schulman et al. 2017)."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared.defaults import discount_for_the_time_limit
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.config.fields import FRACTION, NOT_NEGATIVE, POSITIVE, group, setting
from tfrl.experience.rollouts import Rollouts
from tfrl.networks.settings import MemorySettings, NetworkSettings
from tfrl.spaces.action_spaces import Abilities


# fmt: off
@dataclass(frozen=True)
class PpoSettings:
    """PPO"""

    clip_range: float = setting(0.2, "How far an action's probability may move from the rollout's, as a ratio.", POSITIVE)
    gae_lambda: float = setting(0.95, "Advantages rest on the critic at 0, and on the rewards at 1.", FRACTION)
    entropy_weight: float = setting(0.0, "Weight of the policy's entropy, beside advantages of spread 1.", NOT_NEGATIVE)
    value_weight: float = setting(0.5, "Weight of the critic's squared error.", POSITIVE)
    initial_std: float = setting(0.6, "Of continuous actions, which run from -1 to 1.", POSITIVE)
    network: NetworkSettings = group(NetworkSettings)
    memory: MemorySettings = group(MemorySettings)
    optimizer: OptimizerSettings = group(OptimizerSettings)
    observation_kind: str = "vector"  # No setting, but a fact about the task.
# fmt: on


_EVERYWHERE: dict[str, Any] = dict(
    steps=500_000,
    initializer="orthogonal",
    output_initializer="small",
    optimizer_epsilon=1e-5,
    final_learning_rate_fraction=0.05,
    clip_gradient_norm=0.5,
    batch_size=256,
)
_ON_VECTORS = dict(
    _EVERYWHERE,
    gamma=discount_for_the_time_limit,
    normalize_observations=True,
    hidden_sizes=lambda c: (64, 64) if c.recurrent == "none" else (64,),
    activation="tanh",
    learning_rate=1e-3,
    batch_size=128,
)
_ON_IMAGES = dict(_EVERYWHERE, torso="nature", learning_rate=2.5e-4, epochs=4, entropy_weight=0.01)

ALGORITHM = Algorithm(
    name="ppo",
    settings=PpoSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.ppo.learner:PpoLearner",
    presets={"ppo": {}},
    recommended="ppo",
    defaults={
        "vector": _ON_VECTORS,
        "board": _ON_VECTORS
        | dict(torso="board", hidden_sizes=None, activation="relu", epochs=4, entropy_weight=0.01),
        "image": _ON_IMAGES | dict(normalize_observations=True),
        "atari": _ON_IMAGES | dict(steps=10_000_000, num_envs=8, reward_clip=1.0, clip_range=0.1),
    },
    # A teammate's exploration is noise in each player's rewards, so larger batches and the critic
    # count for more.
    for_teams=dict(
        num_envs=32,
        batch_size=512,
        epochs=5,
        gae_lambda=0.8,
        entropy_weight=0.01,
        learning_rate=2e-3,
        hidden_sizes=(128, 128),
        activation="relu",
    ),
    sampler=Rollouts,
    # Not a number, for an action that came from elsewhere.
    extras=lambda settings: {"log_probability": lambda rng, n: np.full(n, np.nan, np.float32)},
)
