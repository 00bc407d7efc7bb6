"""The settings of a run's environments."""

from dataclasses import dataclass
from typing import Any

from tfrl.config.fields import (
    FRACTION,
    NOT_NEGATIVE,
    POSITIVE,
    Condition,
    derived,
    group,
    refuse_if,
    setting,
    when,
)
from tfrl.envs.constraints import constraint_texts
from tfrl.envs.wrappers import recorded

ATARI = Condition("Atari games", lambda c: c.observation_kind == "atari")
LOCAL = Condition(
    "runs that step an env without actors", lambda c: bool(c.env) and not c.num_actors
)
_HAS_INFO = Condition(
    "runs with an env, and no dataset or hindsight",
    lambda c: bool(c.env) and not c.dataset and not c.hindsight,
)
_PIXELS = when("pixels", True)


# fmt: off
@dataclass(frozen=True)
class Preprocessing:
    """Pictures and Atari"""

    pixels: bool = setting(False, "Observe rendered grey frames in place of the environment's state.")
    frame_size: int = setting(84, "Height and width of a rendered frame.", POSITIVE, only=_PIXELS)
    frame_stack: int = setting(4, "Rendered frames in one observation.", POSITIVE, only=_PIXELS)
    sticky_actions: float = derived(lambda c: 0.0, "Chance that a frame repeats the last action. Default: 0.25 for v0 and v5 ids, else 0.", FRACTION, only=ATARI)
    noop_max: int = setting(30, "A game starts with up to this many no-op frames.", NOT_NEGATIVE, only=ATARI)


@dataclass(frozen=True)
class EnvironmentSettings:
    """Environment"""

    env: str = setting("", "A Gymnasium id, an Atari game, or module:name.")
    env_kwargs: dict[str, Any] = setting({}, "Arguments for the environment, as a YAML or JSON mapping.")
    wrappers: tuple[Any, ...] = setting((), "Applied in order, in training and evaluation: module:Name, or {module:Name: {argument: value}}.", parser=recorded)
    num_envs: int = setting(16, "Copies of the environment, stepped together.", POSITIVE)
    env_workers: int = setting(0, "Processes that step the environments; 0 steps them in this one.", NOT_NEGATIVE, only=LOCAL, resumable=True)
    info_keys: tuple[str, ...] = setting((), "Log these of each episode: a key of info for its last value, or sum(key), mean(key), max(key) or any(key).")
    constraints: tuple[str, ...] = setting((), "Limits on the delivered policy's mean over episodes, such as 'sum(lost) <= 25, mean(served) >= 0.95'. Each has an expression as in info_keys.", parser=constraint_texts, only=_HAS_INFO)
    players: tuple[str, ...] = setting((), "Of a PettingZoo environment: who is trained. agent stands for agent_0, agent_1 and so on. Default: all.", only=_HAS_INFO)
    opponents: str | None = setting(None, "Who plays against them: self (with its past selves), random, a rule as module:name, the path of a policy, or nobody. Default: random if players leaves some out, else self if the players compete.", only=_HAS_INFO)
    terminal_on_life_loss: bool = setting(True, "Learning treats a lost life as an end; the game goes on.", only=ATARI)
    preprocessing: Preprocessing = group(Preprocessing)

    def __post_init__(self) -> None:
        refuse_if(self.env_workers > self.num_envs, f"env_workers must be at most num_envs ({self.num_envs}).")
# fmt: on
