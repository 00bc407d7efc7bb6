"""Config files: a user's `--config`, and the `config.yaml` that a run records."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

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
    # What its source meant by leaving a setting out, where that is not today's default.
    defaults: dict[str, Any] = dataclasses.field(default_factory=dict)

    def error(self, name: str, message: str) -> UsageError:
        return UsageError(f"{self.places[name]}: {message}" if name in self.places else message)


def merged(layers: Iterable[Layer]) -> dict[str, Any]:
    """Later layers win."""
    return {name: value for layer in layers for name, value in layer.values.items()}


def read_config(path: Path, schema: Schema) -> Layer:
    layer, version = Layer({}), FORMAT_VERSION
    for key, value, place in yaml_text.entries(path):
        with naming(place):
            if key == "format_version":
                version = parse_count(key, value)
                check_format("The file", version, FORMAT_VERSION)
            elif key in _NOTES:
                layer.notes[key] = value
            else:
                name = schema.name(key, taken=layer.values)
                layer.values[name], layer.places[name] = schema.parse(name, value), place
    return dataclasses.replace(layer, format_version=version)


def config_text(settings: Mapping[str, Any], notes: Mapping[str, Any]) -> str:
    return yaml_text.dump({"format_version": FORMAT_VERSION, **settings, **notes})


@contextlib.contextmanager
def naming(place: str) -> Iterator[None]:
    """Puts a file's line before the message of a refusal."""
    try:
        yield
    except UsageError as error:
        raise UsageError(f"{place}: {error}") from None
