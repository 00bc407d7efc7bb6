"""Gives every setting its value, working out rules in whatever order they need each other."""

from collections.abc import Mapping
from typing import Any

from tfrl.config.fields import Condition
from tfrl.config.schema import Schema


class Resolution:
    """Has an attribute for each setting, and for each other key of `values`.

    A value may be a rule. A setting that has no effect keeps its default whatever `values` says,
    so a run equals the run that its recorded settings describe.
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
