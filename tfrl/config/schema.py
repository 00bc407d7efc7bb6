"""Many groups of settings as one flat set of names."""

import dataclasses
import reprlib
from collections.abc import Container, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from tfrl.common.errors import UsageError, suggestion
from tfrl.config import values
from tfrl.config.fields import Condition, Setting
from tfrl.config.foreign_names import our_name_for

Group = TypeVar("Group")


class Schema:
    def __init__(self, groups: Iterable[type]) -> None:
        self.groups: dict[type, list[Setting]] = {}  # Nested groups too.
        self.settings: dict[str, Setting] = {}
        for kind in dict.fromkeys(inner for outer in groups for inner, _ in _nested(outer)):
            self.groups[kind] = _own_settings(kind)
            for setting in self.groups[kind]:
                if self.settings.setdefault(setting.name, setting) is not setting:
                    raise TypeError(f"Two groups declare {setting.name}. Share one, or rename it.")

    def name(self, typed: str, taken: Container[str] = ()) -> str:
        name = values.normal_name(typed)
        if name not in self.settings:
            hint = our_name_for(name, {*self.settings, "logdir"}) or suggestion(name, self.settings)
            raise UsageError(f"Unknown setting {reprlib.repr(typed)}.{hint}")
        if name in taken:
            raise UsageError(f"{name} is set twice; keep one.")
        return name

    def parse(self, name: str, value: Any) -> Any:
        return values.parse(self.settings[name], value)

    def parse_all(self, given: Mapping[str, Any]) -> dict[str, Any]:
        named = {self.name(typed): value for typed, value in given.items()}
        return {name: self.parse(name, value) for name, value in named.items()}

    def conditions(self, groups: Iterable[type]) -> dict[str, list[Condition]]:
        """The settings of these groups, each with what must hold for it to have an effect."""
        return {
            setting.name: [*outer, *filter(None, [setting.only])]
            for group in groups
            for kind, outer in _nested(group)
            for setting in self.groups[kind]
        }


def take_group(kind: type[Group], flat: object) -> Group:
    """Builds a group of settings from an object with an attribute for each flat name."""
    return kind(
        **{
            field.name: take_group(field.metadata["group"], flat)
            if "group" in field.metadata
            else getattr(flat, field.name)
            for field in dataclasses.fields(kind)  # type: ignore[arg-type]
        }
    )


def _own_settings(kind: type) -> list[Setting]:
    return [
        dataclasses.replace(field.metadata["setting"], name=field.name, type=field.type)
        for field in dataclasses.fields(kind)
        if "setting" in field.metadata
    ]


def _nested(kind: type, *outer: Condition) -> Iterator[tuple[type, tuple[Condition, ...]]]:
    yield kind, outer
    for field in dataclasses.fields(kind):
        if "group" in field.metadata:
            only = filter(None, [field.metadata["only"]])
            yield from _nested(field.metadata["group"], *outer, *only)
