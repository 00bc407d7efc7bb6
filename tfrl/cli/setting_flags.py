"""One flag for each setting."""

from collections.abc import Sequence

from tfrl.algorithms import AGENTS
from tfrl.algorithms.declaration import Task
from tfrl.cli.command import Command, Flags
from tfrl.config.fields import AUTO, Setting
from tfrl.config.files import Layer
from tfrl.config.values import as_typed
from tfrl.training.config import SCHEMA, applies_to, resolve
from tfrl.training.resolve import plan_run

_BRIEF = {
    "agent": ("NAME", f"auto chooses one. Or: {', '.join(AGENTS)}."),
    "env": ("NAME", "A Gymnasium id, an Atari game, or module:name."),
    "steps": ("COUNT", "Environment steps in all."),
    "time_budget": ("TIME", "Or the time for the whole call, such as 3m. With auto, agents race."),
    "seed": ("0", "Fixes a CPU run bit for bit."),
}


def add_setting_flags(command: Command, first: Sequence[str]) -> None:
    """Only those of `first` show in the brief help."""
    brief = [(f"--{name}={_BRIEF[name][0]}", _BRIEF[name][1]) for name in first]
    more = (
        ("--agent=NAME --help", "That agent's settings, with their values."),
        ("--helpfull", "Every flag."),
    )
    command.end_brief_help([*brief, ("", ""), *more], _settings_of_the_agent)
    for group, settings in SCHEMA.groups.items():
        if settings:
            command.heading(str(group.__doc__))
        for setting in settings:
            add_setting_flag(command, setting)


def add_setting_flag(command: Command, setting: Setting) -> None:
    if setting.type in (bool, bool | None):
        command.switch(setting.name, describe(setting))
    else:
        command.flag(setting.name, describe(setting), as_typed(setting.default) or "VALUE")


def settings_among(given: Flags) -> Flags:
    return {name: value for name, value in given.items() if name in SCHEMA.settings}


def describe(setting: Setting) -> str:
    parts = [setting.help]
    if len(setting.choices) > 1 and not setting.takes_code:
        parts.append(f"One of {', '.join(setting.choices)}.")
    if scope := [x for x in (applies_to(setting.name), setting.only and setting.only.text) if x]:
        parts.append(f"For {', in '.join(scope)}.")
    return " ".join(parts)


def _settings_of_the_agent(given: Flags) -> list[tuple[str, str]] | None:
    if "agent" not in given:
        return None
    settings = SCHEMA.parse_all(settings_among(given))
    if settings.get("env") or settings.get("dataset"):
        config, note = plan_run(settings, given.get("config")).config, "on this task"
    elif settings["agent"] == AUTO:
        return None
    else:
        config = resolve([Layer(settings)], Task(), env="NAME")
        note = "(add --env for those that follow from a task)"
    values, entries = config.as_dict(), [(f"The settings of {config.agent} {note}", "")]
    for group, declared in SCHEMA.groups.items():
        if shown := [one for one in declared if one.name in values]:
            entries.append((str(group.__doc__), ""))
            entries += [(f"--{one.name}={as_typed(values[one.name])}", one.help) for one in shown]
    return entries
