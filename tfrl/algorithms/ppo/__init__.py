"""Proximal policy optimisation (Schulman et al. 2017)."""

from typing import Any

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.ppo.settings import PpoSettings
from tfrl.algorithms.shared.defaults import discount_for_the_time_limit
from tfrl.experience.settings import RolloutSettings
from tfrl.spaces.action_spaces import Abilities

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
    experience=RolloutSettings,
)
