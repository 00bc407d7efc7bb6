"""A search over a small policy's weights, by CMA-ES (Hansen 2016), on whole shared episodes."""

import math
from dataclasses import dataclass
from typing import Any

from tfrl.algorithms.declaration import Algorithm
from tfrl.config.fields import POSITIVE, group, setting
from tfrl.experience.generations import Generations, usual_episodes
from tfrl.networks.settings import NetworkSettings
from tfrl.spaces.action_spaces import Abilities


# fmt: off
@dataclass(frozen=True)
class SearchSettings:
    """CMA-ES"""

    search_std: float = setting(0.3, "How far the first policies lie apart, as a share of the spread of their actions.", POSITIVE)
    ordered_choices: bool | None = setting(None, "Treat the options of each choice as one amount, which is rounded. Default: if neighbouring options have like effects in random play.", inherited=True)
    imitator_sizes: tuple[int, ...] = setting((), "Dense layers of a network that imitates init_from. The search leaves it as it is, and adds to its outputs.", POSITIVE, inherited=True)
    network: NetworkSettings = group(NetworkSettings)
# fmt: on


def _episodes(c: Any) -> float:
    return usual_episodes(c.search_steps, c.time_limit or 100)


_EVERYWHERE = dict(
    steps=2_000_000,
    hidden_sizes=(8,),
    activation="tanh",
    threads=1,
    population=lambda c: 32 if _episodes(c) >= 50 else 16,
    num_envs=lambda c: c.population * min(math.ceil(_episodes(c) / c.population), 8),
)

ALGORITHM = Algorithm(
    name="cma_es",
    settings=SearchSettings,
    actions=Abilities(choices=True, amounts=True, masks=True),
    learner="tfrl.algorithms.cma_es.learner:SearchLearner",
    presets={"cma_es": _EVERYWHERE},
    defaults={kind: dict(torso="slim") for kind in ("image", "atari")},
    sampler=Generations,
)
