"""Every algorithm. Each is one folder or file here, and one line below.

Importing this package does not import TensorFlow, so `--help` and a mistyped flag answer at once.
"""

from tfrl.algorithms import bc, cma_es, ddpg, iql, ppo, q_learning, sac
from tfrl.algorithms.declaration import Algorithm

ALGORITHMS = (
    ddpg.ALGORITHM,
    sac.ALGORITHM,
    q_learning.ALGORITHM,
    ppo.ALGORITHM,
    cma_es.ALGORITHM,
    bc.ALGORITHM,
    iql.ALGORITHM,
)

# An agent is a preset of an algorithm.
AGENTS: dict[str, Algorithm] = {agent: one for one in ALGORITHMS for agent in one.presets}
