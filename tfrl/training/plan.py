"""A checked request, and each component's share of it. Nothing here imports TensorFlow."""

import dataclasses
import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.agents.spec import AgentSpec, HoldSettings
from tfrl.algorithms import AGENTS
from tfrl.algorithms.shared.settings import OptimizerSettings
from tfrl.backend.settings import DeviceSettings
from tfrl.calibration.monitor import FEWEST_HEALTHY_EPISODES, check_monitor_settings
from tfrl.common.errors import UsageError
from tfrl.common.seeding import derive_seed, generator
from tfrl.config.values import as_typed
from tfrl.datasets.dataset import Dataset
from tfrl.distributed.settings import ActorSettings
from tfrl.envs.constraints import Constraint, constraints_of
from tfrl.envs.factory import EnvFactory
from tfrl.envs.games import SELF, Lineup
from tfrl.envs.probe import Traits
from tfrl.envs.vector import EnvsSpec
from tfrl.evaluation.baselines import Baseline
from tfrl.evaluation.episodes import EvaluationProtocol
from tfrl.experience.footprint import comfortable_capacity, replay_bytes
from tfrl.networks.settings import InputSettings, MemorySettings
from tfrl.spaces.interface import Interface
from tfrl.training.config import SCHEMA, Config, task_name


class Timing(NamedTuple):
    """For a call whose steps the clock is still to choose."""

    most_steps: float  # The user's, or infinity.
    config_for: Callable[[int], Config] | None  # None for a resumed run, whose schedules are set.


@dataclasses.dataclass(frozen=True)
class Plan:
    config: Config
    interface: Interface
    own_torso: Callable[..., Any] | None
    # Both are None for an agent in the user's own loop.
    factory: EnvFactory | None = None
    eval_factory: EnvFactory | None = None
    # By setting, for the Python objects whose names do not tell them apart.
    fingerprints: dict[str, str] = dataclasses.field(default_factory=dict)
    # Where a resumed run was, unless the user has now said how it is to execute.
    device_used: str | None = None
    baselines: Sequence[Baseline] = ()
    chosen: dict[str, Any] = dataclasses.field(default_factory=dict)  # By rules, for this task.
    traits: Traits = dataclasses.field(default_factory=Traits)
    dataset: Dataset | None = None
    time_limit: int | None = None
    timing: Timing | None = None
    teacher: Any = None  # `init_from` as it was given, if it is imitated.

    def __post_init__(self) -> None:
        unfit = [x for x in ("monitor", "num_actors", "hindsight") if getattr(self.config, x)]
        if self.lineup and (unfit or self.dataset):
            name = unfit[0] if unfit else "dataset"
            raise UsageError(f"{name} does not work with several players. Remove it.")
        needs_turns = self.lineup and (self.lineup.opponents == SELF or self.config.history > 1)
        if needs_turns and self.agent.sampler.pace.plays_whole_episodes:
            raise UsageError(
                f"{self.config.agent} plays a game only as a team or against fixed opponents, and "
                "without history. Name the opponents, or use ppo."
            )
        if self.interface.observations.sets and self.own_torso:
            raise UsageError("A torso of your own cannot read sets. Remove torso.")
        if self.config.monitor:
            check_monitor_settings(self.interface, self.config.calibration_episodes)
        if self.dataset:
            _ = self.logged_rows  # Refuses a log that is too short for the monitor.
            has_memory = self.config.history > 1 or self.config.recurrent != "none"
            if has_memory and not self.dataset.is_ordered:
                raise UsageError(
                    "history and recurrent need the dataset's steps in order, but its rows do not "
                    "follow each other. Name its episode and step in dataset_columns."
                )

    @functools.cached_property
    def logged_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows of the dataset are learnt from, and which are held out to judge the policy."""
        assert self.dataset
        episodes = self.dataset.episodes
        usable = episodes.usable(self.agent.sampler.needs_outcomes)
        is_judged = "env" not in self.agent.sampler.sources and self.factory is None
        fewest = FEWEST_HEALTHY_EPISODES * (is_judged and self.config.monitor)
        held_out = episodes.held_out(generator(self.config.seed, "held out"), fewest) & is_judged
        if not (usable & ~held_out).any():
            return usable, np.zeros_like(usable)
        return usable & ~held_out, episodes.is_step & held_out

    @property
    def lineup(self) -> Lineup | None:
        return self.factory.lineup if self.factory and self.factory.lineup.seats else None

    @property
    def task_name(self) -> str:
        return task_name(self.config.env, self.config.dataset)

    @functools.cached_property
    def constraints(self) -> list[Constraint]:
        return constraints_of(self.config.constraints)

    @property
    def info_keys(self) -> tuple[str, ...]:
        """Those asked for, and those that the constraints need."""
        needed = (constraint.expression for constraint in self.constraints)
        return tuple(dict.fromkeys([*self.config.info_keys, *needed]))

    def with_settings(self, **changes: Any) -> "Plan":
        return dataclasses.replace(self, config=self.config.replace(**changes))

    def with_steps(self, steps: int) -> "Plan":
        """With all that follows from them. They are never more than the user's own."""
        assert self.timing and self.timing.config_for
        config = self.timing.config_for(int(min(steps, self.timing.most_steps)))
        changes = {name: getattr(config, name) for name in self.following_steps}
        if capacity := changes.get("replay_capacity"):
            needed = self.with_settings(**changes).replay_bytes
            changes["replay_capacity"] = comfortable_capacity(capacity, needed)
        chosen = {name: changes.get(name, value) for name, value in self.chosen.items()}
        return dataclasses.replace(self.with_settings(**changes), chosen=chosen)

    @property
    def following_steps(self) -> list[str]:
        """The settings that a time budget is still to decide."""
        if not (self.timing and self.timing.config_for):
            return []
        few, many = (vars(self.timing.config_for(steps)) for steps in (1, 10**12))
        return [name for name in few if few[name] != many[name]]

    def settings_to_repeat(self) -> dict[str, Any]:
        """Those with which another process carries this plan out."""
        left_open = set(self.following_steps)
        left_open -= {"steps"} if self.timing and self.timing.most_steps < math.inf else set()
        return {name: x for name, x in self.config.as_dict().items() if name not in left_open}

    def having_played(self, steps: int) -> "Plan":
        """Counts simulator steps that were taken before training."""
        traits = dataclasses.replace(self.traits, steps=self.traits.steps + steps)
        return dataclasses.replace(self, traits=traits)

    def expected_steps(self, step: int = 0) -> int:
        """What evaluation is spread over. A budget may end the run before them, or go beyond."""
        planned = self.config.budget_steps.get("planned")
        return int(max(planned, step) if planned else self.config.steps)

    @functools.cached_property
    def agent(self) -> AgentSpec:
        config, algorithm = self.config, AGENTS[self.config.agent]
        return AgentSpec(
            config.agent,
            config.take(algorithm.settings),
            config.take(algorithm.sampler),
            config.take(OptimizerSettings),
            config.take(HoldSettings),
            config.take(InputSettings),
            config.take(DeviceSettings),
            self.interface,
            self.own_torso,
            config.seed,
            config.num_envs,
            sources=len(self.lineup.seats) if self.lineup else config.num_actors or 1,
            warms_up_at_random=config.init_from is None,
        )

    @property
    def environments(self) -> EnvsSpec:
        assert self.factory
        config, traits = self.config, self.traits
        return EnvsSpec(
            self.factory,
            self.interface,
            config.seed,
            self.info_keys,
            config.terminal_on_life_loss,
            traits.has_repeated,
            traits.share_arrays,
            traits.is_graph,
        )

    @property
    def evaluation_period(self) -> int:
        given = self.config.eval_every_steps
        return max(5_000, self.expected_steps() // 10) if given is None else int(given)

    @property
    def evaluation(self) -> EvaluationProtocol:
        c = self.config
        return EvaluationProtocol(
            c.eval_epsilon, c.eval_max_episode_steps, self.info_keys, constraints=c.constraints
        )

    @property
    def replay_bytes(self) -> int:
        spec = self.agent
        extras = spec.algorithm.extras(spec.settings)
        memory_width = self.config.take(MemorySettings).width
        storage = spec.sampler.storage
        fixed = replay_bytes(storage, self.interface, extras, memory_width, self.config.pixels)
        return fixed + storage.capacity * self.traits.set_bytes

    def actor(self, index: int, *lifetime: int) -> tuple[AgentSpec, EnvsSpec]:
        """`lifetime` tells an actor from those that it replaces, so it repeats no episode."""
        config = self.config
        scale = config.take(ActorSettings).exploration_scale(index)
        plan = self.with_settings(
            seed=derive_seed(config.seed, "actor", index, *lifetime),
            **{
                name: getattr(config, name) * scale
                for name in AGENTS[config.agent].exploration_settings
            },
            mixed_precision=False,
        )
        return plan.agent, plan.environments

    def describe(self) -> list[str]:
        """How the task was read, and what was chosen for it."""
        lines = []
        if self.traits.why_lone and "env" in self.agent.sampler.sources:
            lines.append(
                "There is one copy of the environment in this process, because "
                f"{self.traits.why_lone}. Evaluation waits for an episode's end."
            )
        read = [*(self.dataset.describe() if self.dataset else []), *self.interface.describe()]
        read += [self.lineup.describe()] if self.lineup else []
        lines += [f"  {line}" for line in read]
        if pairs := [f"{name}={as_typed(value)}" for name, value in self.chosen.items()]:
            lines.append(f"Chosen for this task: {' '.join(pairs)}")
        return lines

    def record(self) -> dict[str, Any]:
        """What an export says about itself."""
        return {
            "agent": self.config.agent,
            **self.interface.record(),
            "env": self.eval_factory and self.eval_factory.record(),
            "evaluation": dataclasses.asdict(self.evaluation),
            "settings": {
                n: x for n, x in self.config.as_dict().items() if SCHEMA.settings[n].inherited
            },
        }

    def description(self) -> dict[str, Any]:
        """What a checkpoint needs for its agent to be rebuilt with no environment at hand."""
        return {
            "settings": self.config.as_dict(),
            "observation_kind": self.config.observation_kind,
            "record": self.record(),
            "device_used": self.device_used,
        }

    def notes(self) -> dict[str, Any]:
        """What `config.yaml` records beside the settings."""
        notes = {"device_used": self.device_used, "fingerprints": self.fingerprints}
        return {name: value for name, value in notes.items() if value}
