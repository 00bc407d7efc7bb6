"""TD3 (Fujimoto et al. 2018). With one critic, no delay and no smoothing it is DDPG."""

from tfrl.algorithms.ddpg.noise import ActionNoise
from tfrl.algorithms.ddpg.settings import DdpgSettings
from tfrl.algorithms.declaration import Algorithm
from tfrl.algorithms.shared import defaults
from tfrl.spaces.action_spaces import Abilities

ALGORITHM = Algorithm(
    name="ddpg and td3",
    settings=DdpgSettings,
    actions=Abilities(amounts=True),
    learner="tfrl.algorithms.ddpg.learner:DdpgLearner",
    presets={
        "ddpg": dict(critics=1),
        "td3": dict(
            actor_period_updates=2, target_period_updates=2, target_noise=0.2, noise="gaussian"
        ),
    },
    defaults=defaults.ACTOR_CRITIC,
    noise=lambda settings, actions, num_envs: ActionNoise(settings.noise, num_envs, actions.size),
    exploration_settings=("noise_sigma",),
)
