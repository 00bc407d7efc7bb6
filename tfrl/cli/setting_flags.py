"""One flag per setting, generated from the config dataclasses."""

import dataclasses

from tfrl.cli.command import Command, Flags
from tfrl.config.presets import AGENTS
from tfrl.config.settings import ABOUT, DEFAULTS, GROUPS, TYPES


def add_setting_flags(command: Command) -> None:
    for group in GROUPS:
        command.heading(str(group.__doc__))
        for field in dataclasses.fields(group):
            if TYPES[field.name] is bool:
                command.switch(field.name, describe(field.name))
            else:
                command.flag(field.name, describe(field.name), shown_default(field.name) or "VALUE")


def settings_among(given: Flags) -> Flags:
    return {name: value for name, value in given.items() if name in ABOUT}


def describe(name: str) -> str:
    about = ABOUT[name]
    choices = tuple(AGENTS) if name == "agent" else about.choices
    parts = [about.help]
    parts += [f"One of {', '.join(choices)}."] if choices else []
    parts += [f"For {about.only.text}."] if about.only else []
    return " ".join(parts)


def shown_default(name: str) -> str:
    default = getattr(DEFAULTS, name)
    return "" if default in (None, "", (), {}) else str(default).lower()
