from dataclasses import dataclass

from tfrl.config.fields import NOT_NEGATIVE, POSITIVE, Condition, setting

_WITH_AN_ENV = Condition("runs that step an env", lambda c: bool(c.env))
_WITH_ACTORS = Condition("runs with num_actors", lambda c: c.num_actors > 0)


# fmt: off
@dataclass(frozen=True)
class ActorSettings:
    """Actors"""

    num_actors: int = setting(0, "Ray actors, each with num_envs environments, that collect for one learner.", NOT_NEGATIVE, only=_WITH_AN_ENV)
    exploration_spread: float = setting(2.0, "The actors' epsilon_end, noise_sigma or optimism run from 1 / this to this times the setting.", POSITIVE, only=_WITH_ACTORS)

    def exploration_scale(self, index: int) -> float:
        position = 2 * index / (self.num_actors - 1) - 1 if self.num_actors > 1 else 0
        return self.exploration_spread**position
# fmt: on
