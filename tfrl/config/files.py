"""Config files: a user's `--config`, and the `config.yaml` that a run records."""

import dataclasses
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import yaml

from tfrl.common.errors import UsageError, check_format
from tfrl.config import yaml_text
from tfrl.config.schema import Schema
from tfrl.config.values import parse_count

FORMAT_VERSION = 3  # Of everything that a run stores.
# What a run records about itself beside its settings.
_NOTES = ("device_used", "fingerprints", "versions")


@dataclasses.dataclass(frozen=True)
class Layer:
    """Parsed settings from one source, with the place of each for messages."""

    values: dict[str, Any]
    places: dict[str, str] = dataclasses.field(default_factory=dict)
    notes: dict[str, Any] = dataclasses.field(default_factory=dict)
    format_version: int = FORMAT_VERSION

    def error(self, name: str, message: str) -> UsageError:
        return UsageError(f"{self.places[name]}: {message}" if name in self.places else message)


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    """Later layers win."""
    return {name: value for layer in layers for name, value in layer.values.items()}


def entries(path: Path) -> list[tuple[str, yaml.Node, str]]:
    """Each top-level key with its value, and its place for messages."""
    root = yaml_text.compose(yaml_text.read_text(path), path)
    if root is None:
        return []
    if not isinstance(root, yaml.MappingNode):
        raise UsageError(
            f"{path}, line {root.start_mark.line + 1}: expected one 'name: value' on each line, "
            "with a space after the colon."
        )
    return [(k.value, node, f"{path}, line {k.start_mark.line + 1}") for k, node in root.value]


def read_config(path: Path, schema: Schema) -> Layer:
    layer, version = Layer({}), FORMAT_VERSION
    for key, node, place in entries(path):
        try:
            if key == "format_version":
                version = parse_count(key, node.value)
                check_format("The file", version, FORMAT_VERSION)
            elif key in _NOTES:
                layer.notes[key] = yaml_text.construct(node, key)
            else:
                name = schema.name(key)
                if name in layer.values:
                    raise UsageError(f"{name} is set twice; keep one.")
                layer.values[name] = schema.parse(name, typed_value(node, name))
                layer.places[name] = place
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    return dataclasses.replace(layer, format_version=version)


def config_text(settings: Mapping[str, Any], notes: Mapping[str, Any]) -> str:
    return yaml_text.dump({"format_version": FORMAT_VERSION, **settings, **notes})


def typed_value(node: yaml.Node, name: str) -> Any:
    """Scalars stay text, so that the setting's type decides what `no` or `010` means."""
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [typed_value(item, name) for item in node.value]
    return yaml_text.construct(node, name)
