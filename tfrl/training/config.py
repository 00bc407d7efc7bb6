"""Every component's settings as one flat set, and how a run's values are settled.

Flags, YAML keys, Python keywords and the reference page all come from `SCHEMA`.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from tfrl.agents.spec import HoldSettings
from tfrl.algorithms import AGENTS, ALGORITHMS
from tfrl.algorithms.declaration import Task
from tfrl.backend.settings import DeviceSettings
from tfrl.common.errors import UsageError
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config.fields import AUTO, BY_THE_SAME_AGENT, Condition
from tfrl.config.files import Layer, merged
from tfrl.config.python_data import is_same, shown
from tfrl.config.schema import Group, Resolution, Schema, take_group
from tfrl.distributed.settings import ActorSettings
from tfrl.envs.settings import EnvironmentSettings
from tfrl.experience.replay import Replay
from tfrl.networks.settings import InputSettings
from tfrl.spaces.settings import SpaceSettings
from tfrl.training.settings import USUAL_STEPS, EvaluationSettings, LoopSettings, RunSettings

_FOR_EVERY_AGENT = (
    *(RunSettings, EnvironmentSettings, LoopSettings, EvaluationSettings),
    *(DeviceSettings, ActorSettings, SpaceSettings, InputSettings, HoldSettings),
)
_SCHEDULES = (
    *("learning_rate_decay_steps", "epsilon_decay_steps"),
    *("priority_beta_steps", "hold_until_step", "curiosity_until_step"),
)
SCHEMA = Schema([*_FOR_EVERY_AGENT, *(x for a in ALGORITHMS for x in (a.sampler, a.settings))])
_Fields: Any = dataclasses.make_dataclass(
    "_Fields", [*SCHEMA.settings, "observation_kind"], frozen=True
)


@dataclasses.dataclass(frozen=True)
class Config(_Fields):
    """An attribute for each setting. Components get only their own group, from `take`."""

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def take(self, group: type[Group]) -> Group:
        return take_group(group, self)

    def replace(self, **changes: Any) -> "Config":
        return dataclasses.replace(self, **changes)

    def as_dict(self) -> dict[str, Any]:
        """The settings that have an effect, as plain YAML or JSON values."""
        applies = _resolution(vars(self)).applies
        values = {name: getattr(self, name) for name in SCHEMA.settings if applies(name)}
        if not self.env:  # The user's own loop.
            del values["env"]
        return {name: list(v) if isinstance(v, tuple) else v for name, v in values.items()}


def resolve(
    layers: Sequence[Layer], task: Task, source: Mapping[str, Any] | None = None, **found: Any
) -> Config:
    """Applies, in rising precedence: each setting's default, the preset, `layers`, and `found`.

    `source` has the settings of a warm start's source. `found` holds what the caller learnt from
    the environment, such as its exact id.
    """
    given = merged(layers) | found
    preset = _preset(given["agent"], task.observation_kind) | dataclasses.asdict(task)
    name = given.get("env", "").rpartition("-v")[0]
    is_replayed = AGENTS[given["agent"]].sampler is Replay
    if is_replayed and task.observation_kind == "vector" and name in USUAL_STEPS:
        preset["steps"] = USUAL_STEPS[name]
    for layer in layers:
        preset |= layer.defaults
    preset |= _inherited(source or {}, given) | {"agent": given["agent"]}
    final = _resolution(preset | given)
    for depth, layer in enumerate(layers, 1):
        # A flag may switch off what a file set up; that does not make the file wrong.
        written = preset | merged(layers[:depth])
        if written["agent"] == AUTO:
            written["agent"] = given["agent"]
        _refuse_inapplicable(layer, final, _resolution(written))
    return _checked(preset | given)


def resolve_spaces(layers: Sequence[Layer], source: Mapping[str, Any]) -> SpaceSettings:
    """These come first, since the other settings' defaults depend on how the spaces are read."""
    given = merged(layers)
    implied = {k: v for layer in layers for k, v in layer.defaults.items()}
    values = implied | _inherited(source, given) | given
    return take_group(
        SpaceSettings, Resolution(SCHEMA, SCHEMA.conditions(_FOR_EVERY_AGENT), values)
    )


def resolve_resumed(
    stored: Mapping[str, Any], layers: Sequence[Layer], task: Task, **found: Any
) -> Config:
    """The run's own settings, with only those changes that can apply to a run in progress."""
    stored = {**stored, **dataclasses.asdict(task)}
    before, changes = _resolution(stored), {}
    for layer in layers:
        if not layer.places:  # The first command may have overridden its file; so may this one.
            _refuse_inapplicable(layer, before)
    for name, value in (merged(layers) | found).items():
        if not before.applies(name):
            continue
        had = getattr(before, name)
        if SCHEMA.settings[name].resumable:
            changes[name] = value
        elif not is_same(getattr(_resolution({**stored, name: value}), name), had):
            raise UsageError(
                f"{name} cannot change when a run is resumed: the run has {shown(had)}, not "
                f"{shown(value)}. Leave it out, or start a new run from this one's weights with "
                "--init_from."
            )
    if changes.get("steps", before.steps) != before.steps:  # An earlier budget's plan is over.
        changes = {"budget_steps": {}, "time_budget": None} | _stretching(stored) | changes
    return _checked({**stored, **changes})


def _stretching(stored: Mapping[str, Any]) -> dict[str, Any]:
    """The rules of the schedules whose lengths followed from `steps`, and were not the user's."""
    preset = _preset(stored["agent"], stored["observation_kind"])
    rules = {name: preset.get(name) for name in _SCHEDULES if name in stored}
    by_rule = _resolution({**stored, **rules})
    return {name: rule for name, rule in rules.items() if getattr(by_rule, name) == stored[name]}


def chosen_for_the_task(config: Config, given: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that the preset's rules worked out, since the user left them to it."""
    preset = _preset(config.agent, config.observation_kind)
    ruled = {name for name, value in preset.items() if callable(value)} - {"threads", *given}
    return {name: value for name, value in config.as_dict().items() if name in ruled}


def task_name(env: str | None, dataset: str | None) -> str:
    """For titles and for a run's folder."""
    return (env or PurePath(dataset or "").name).removeprefix(UNIMPORTABLE)


def applies_to(name: str) -> str:
    """The algorithms that have this setting, as words, or "" if all have it."""
    names = {AGENTS[agent].name: None for agent in AGENTS if name in _conditions(agent)}
    return "" if len(names) == len(ALGORITHMS) else ", ".join(names)


def applicable(agent: str, values: Mapping[str, Any]) -> dict[str, Any]:
    """Without the settings that only other agents have."""
    names = set(_conditions(agent))
    if "warmup_steps" not in names:
        names -= {field.name for field in dataclasses.fields(HoldSettings)}
    return {name: value for name, value in values.items() if name in names}


def _preset(agent: str, observation_kind: str) -> dict[str, Any]:
    return {**AGENTS[agent].defaults.get(observation_kind, {}), **AGENTS[agent].presets[agent]}


def _inherited(source: Mapping[str, Any], given: Mapping[str, Any]) -> dict[str, Any]:
    """Values in units of reward, which take `auto`, stay behind if the user changes the scale."""
    scale = source.get("reward_scale")
    settings = [SCHEMA.settings[name] for name in source if SCHEMA.settings[name].inherited]
    if source.get("agent") != given.get("agent"):
        settings = [setting for setting in settings if setting.inherited != BY_THE_SAME_AGENT]
    if given.get("reward_scale", scale) != scale:
        settings = [setting for setting in settings if AUTO not in setting.choices]
    return {setting.name: source[setting.name] for setting in settings}


def _groups(agent: str) -> tuple[type, ...]:
    return *_FOR_EVERY_AGENT, AGENTS[agent].sampler, AGENTS[agent].settings


@functools.cache
def _conditions(agent: str) -> dict[str, list[Condition]]:
    return SCHEMA.conditions(_groups(agent))


def _resolution(values: Mapping[str, Any]) -> Resolution:
    return Resolution(SCHEMA, _conditions(values["agent"]), values)


def _refuse_inapplicable(layer: Layer, *resolutions: Resolution) -> None:
    for name in layer.values:
        if not any(one.applies(name) for one in resolutions):
            unmet = resolutions[0].unmet_condition(name)
            raise layer.error(
                name,
                f"{name} has no effect on this {resolutions[0].agent} run: it applies only to "
                f"{unmet.text if unmet else applies_to(name)}. Remove it.",
            )


def _checked(values: Mapping[str, Any]) -> Config:
    c = _resolution(values)
    cycle = take_group(AGENTS[c.agent].sampler, c).pace.cycle_steps(c.num_envs)
    rounded = _resolution({**values, "steps": -(-c.steps // cycle) * cycle})
    config = Config(**rounded.all_values(), observation_kind=c.observation_kind)
    for group in _groups(config.agent):
        config.take(group)  # A group refuses values that have no meaning together.
    return config
