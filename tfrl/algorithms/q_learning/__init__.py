"""Q-learning. Every Q agent, from DQN to Rainbow and the ensembles, is a preset of it."""

import numpy as np

from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.q_learning import presets
from tfrl.algorithms.q_learning.epsilon import epsilon_greedy
from tfrl.algorithms.q_learning.settings import QSettings
from tfrl.experience.replay import Extras
from tfrl.spaces.action_spaces import Abilities


def _bootstrap_masks(settings: QSettings) -> Extras:
    """Which members learn from a step. It is drawn once, when the step is stored."""
    members, chance = settings.ensemble.members, settings.ensemble.mask_probability

    def draw(rng: np.random.Generator, rows: int) -> np.ndarray:
        return (rng.random((rows, members)) < chance).astype(np.float32)

    return {"bootstrap_mask": draw} if chance < 1 else {}


ALGORITHM = Algorithm(
    name="Q agents",
    settings=QSettings,
    actions=Abilities(choices=True, combinations=True, masks=True),
    learner="tfrl.algorithms.q_learning.learner:QLearner",
    presets=presets.PRESETS,
    recommended="d3qn",
    defaults=presets.DEFAULTS,
    extras=_bootstrap_masks,
    noise=lambda settings, actions, num_envs: epsilon_greedy(settings.exploration),
    exploration_settings=("epsilon_end", "optimism"),
)
