"""One flag for each setting."""

from tfrl.cli.command import Command, Flags
from tfrl.config.fields import Setting
from tfrl.training.config import SCHEMA, applies_to


def add_setting_flags(command: Command) -> None:
    for group, settings in SCHEMA.groups.items():
        if settings:
            command.heading(str(group.__doc__))
        for setting in settings:
            add_setting_flag(command, setting)


def add_setting_flag(command: Command, setting: Setting) -> None:
    if setting.type is bool:
        command.switch(setting.name, describe(setting))
    else:
        command.flag(setting.name, describe(setting), shown_default(setting) or "VALUE")


def settings_among(given: Flags) -> Flags:
    return {name: value for name, value in given.items() if name in SCHEMA.settings}


def describe(setting: Setting) -> str:
    parts = [setting.help]
    if len(setting.choices) > 1 and not setting.takes_code:
        parts.append(f"One of {', '.join(setting.choices)}.")
    if scope := [x for x in (applies_to(setting.name), setting.only and setting.only.text) if x]:
        parts.append(f"For {', in '.join(scope)}.")
    return " ".join(parts)


def shown_default(setting: Setting) -> str:
    return "" if setting.default in (None, "", (), {}) else str(setting.default).lower()
