"""Many groups of settings as one flat set of names, and the value that each of them gets."""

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


class Resolution:
    """Has an attribute for each setting, and for each other key of `values`.

    A value may be a rule, and rules are worked out in whatever order they need each other. A
    setting that has no effect keeps its default whatever `values` says, so a run equals
    the run that its recorded settings describe.
    """

    def __init__(
        self, schema: Schema, conditions: Mapping[str, list[Condition]], values: Mapping[str, Any]
    ) -> None:
        self._schema, self._conditions, self._values = schema, conditions, values

    def __getattr__(self, name: str) -> Any:
        setting = self._schema.settings.get(name)
        if setting is None:
            return self._values[name]
        value = self._values.get(name, setting.default) if self.applies(name) else setting.default
        value = value(self) if callable(value) else value
        if value is None and setting.rule:
            value = setting.rule(self)
        setattr(self, name, value)
        return value

    def applies(self, name: str) -> bool:
        return name in self._conditions and self.unmet_condition(name) is None

    def unmet_condition(self, name: str) -> Condition | None:
        return next((one for one in self._conditions.get(name, ()) if not one.holds(self)), None)

    def all_values(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in self._schema.settings}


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
