"""A model and its cycle, fed by hand, for tests of updates and of acting."""

import numpy as np
from helpers import (
    CHOICE,
    PLAIN,
    TORQUE,
    VECTOR,
    WITH_UNCERTAINTY,
    config_for,
    interface_for,
    is_continuous,
)

from tfrl.agents.cycle import Cycle
from tfrl.agents.model import Model
from tfrl.agents.policy import PolicyGraph
from tfrl.training.plan import Plan
from tfrl.training.startup import start_device

STATES = np.array([[0.1, 0.2, 0.3], [50, -80, 9], [-7, 0, 30]], np.float32)
_SMALL = {name: x for name, x in PLAIN.items() if name != "n_step"} | dict(
    hidden_sizes=(8, 8),
    activation="relu",
    initializer="he",
    output_initializer="he",
    learning_rate=1e-3,
    execution="eager",  # For an update or two, tracing would be most of the work.
    threads=1,
)


class HandFed:
    def __init__(self, plan):
        plan, device = start_device(plan)
        self.model = Model(plan.agent, device)
        self.cycle = Cycle(self.model, plan.agent.device, plan.agent.seed)
        self.policy = PolicyGraph(self.model, plan.interface)
        self.variables = self.model.variables

    def learn(self, batches):
        """Returns the mean metrics of one update for each batch."""
        sides = {x: {"observation": batches[x]} for x in ("observation", "next_observation")}
        units = {"moments": {}, "returns": np.float32([1, 0, 1])}
        units |= {"reach": self.values("reach")["reach"]} if "reach" in self.variables else {}
        return self.cycle.run({"batches": batches | sides, "units": units})[0].metrics

    def act(self, observations, episode_seeds=None):
        seeds = np.zeros(len(observations), np.int64) if episode_seeds is None else episode_seeds
        inputs = {"observation": {"observation": observations}, "state": {"episode_seed": seeds}}
        return self.cycle.run(inputs)[1]["actions"]

    def predict(self, observations):
        return self.policy.predict({"observation": observations})

    def values(self, prefix=""):
        values = self.model.values(name for name in self.variables if name.startswith(prefix))
        assert values
        return values

    def flat(self, model):
        return np.concatenate([value.ravel() for value in self.values(f"{model}/").values()])


def learner_for(agent, observation_space=VECTOR, **settings):
    if agent in WITH_UNCERTAINTY:
        settings = dict(curiosity=0, dueling=False) | settings
    if len(observation_space.shape) == 3:
        config = config_for(agent, "image", **_SMALL | settings)
    else:
        config = config_for(agent, normalize_observations=False, **_SMALL | settings)
    config = config.replace(advantage_learning=settings.get("advantage_learning", 0.0))
    actions = TORQUE if is_continuous(agent) else CHOICE
    return HandFed(Plan(config, interface_for(observation_space, actions), None))


def random_batches(updates, continuous, rows=8, seed=0):
    rng = np.random.default_rng(seed)

    def floats(*shape):
        return rng.uniform(-1, 1, (updates, rows, *shape)).astype(np.float32)

    return {
        "observation": floats(3),
        "action": floats(2) if continuous else rng.integers(2, size=(updates, rows)),
        "reward": floats(),
        "discount": np.full((updates, rows), 0.9, np.float32),
        "next_observation": floats(3),
        "extras": {},
        "replay_size": np.full(updates, 100, np.float32),
    }
