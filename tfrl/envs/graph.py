"""The class for a simulator in TensorFlow ops. `tfrl.graph_envs` runs it."""

import abc
import pkgutil
from typing import Any

import gymnasium as gym

_SHIPPED = {"GraphCartPole-v1": "CartPole", "GraphPendulum-v1": "Pendulum"}


class GraphEnv(gym.Env, abc.ABC):
    """A simulator in TensorFlow ops, which steps all its copies at once.

    Set `observation_space`, `action_space` and `max_episode_steps`, each of one copy, and write the
    three methods. A state is a nest of tensors that lead with the copies, and `seed` is for
    `tf.random.stateless_*`. tfrl resets the copies that finish, and applies the time limit.

    It is also a Gymnasium environment of one copy, with `reset` and `step`.
    """

    max_episode_steps: int | None = None
    __copy: Any = None

    @abc.abstractmethod
    def initial(self, count: int, seed: Any) -> Any:
        """The state in which each of `count` copies starts an episode."""

    @abc.abstractmethod
    def observe(self, state: Any) -> Any:
        """Each copy's observation, nested as `observation_space` is."""

    @abc.abstractmethod
    def transition(self, state: Any, action: Any, seed: Any) -> tuple[Any, Any, Any, Any]:
        """The next state, and each copy's reward, whether it has terminated, and `info`."""

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        super().reset(seed=seed)
        if self.__copy is None:
            self.__copy = pkgutil.resolve_name("tfrl.graph_envs.vector:OneCopy")(self)
        return self.__copy.reset(int(self.np_random.integers(2**31)) if seed is None else seed)

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        if self.__copy is None:
            raise gym.error.ResetNeeded("Call reset() before step().")
        return self.__copy.step(action)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is between episodes."""
        return vars(self) | {"_GraphEnv__copy": None}


def simulator_of(env: GraphEnv, name: str) -> Any:
    """Imports TensorFlow, and checks the environment's shapes and dtypes."""
    return pkgutil.resolve_name("tfrl.graph_envs.simulator:Simulator")(env, name)


def register() -> None:
    for id_, name in _SHIPPED.items():
        if id_ not in gym.registry:  # Without wrappers, which would keep it out of the graph.
            entry_point = f"tfrl.graph_envs.classic:{name}"
            gym.register(id_, entry_point, order_enforce=False, disable_env_checker=True)
