"""Config files: a user's `--config`, and the `config.yaml` that a run records."""

import dataclasses
import importlib.metadata
import platform
from pathlib import Path
from typing import Any

import yaml

from tfrl.config import yaml_text
from tfrl.config.settings import Config
from tfrl.config.values import parse, parse_count, setting_name
from tfrl.errors import UsageError, check_format

FORMAT_VERSION = 1
_LIBRARIES = ("tfrl", "tensorflow", "tf-keras", "tensorflow-probability", "gymnasium", "ale-py")


@dataclasses.dataclass(frozen=True)
class Layer:
    """Parsed settings from one source, with the place of each for messages."""

    values: dict[str, Any]
    places: dict[str, str] = dataclasses.field(default_factory=dict)

    def error(self, name: str, message: str) -> UsageError:
        return UsageError(f"{self.places[name]}: {message}" if name in self.places else message)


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


def read_config(path: Path) -> Layer:
    layer = Layer({})
    for key, node, place in entries(path):
        try:
            if key == "format_version":
                check_format("The file", parse_count(key, node.value), FORMAT_VERSION)
            elif key != "versions":
                name = setting_name(key)
                if name in layer.values:
                    raise UsageError(f"{name} is set twice; keep one.")
                layer.values[name] = parse(name, as_typed(node, name))
                layer.places[name] = place
        except UsageError as error:
            raise UsageError(f"{place}: {error}") from None
    return layer


def config_text(config: Config) -> str:
    versions = {"python": platform.python_version()}
    for library in (*_LIBRARIES, "numpy"):
        try:
            versions[library] = importlib.metadata.version(library)
        except importlib.metadata.PackageNotFoundError:
            versions[library] = "not installed"
    recorded = {"format_version": FORMAT_VERSION, **config.as_dict(), "versions": versions}
    return yaml_text.dump(recorded)


def as_typed(node: yaml.Node, name: str) -> Any:
    """Scalars stay text, so that the setting's type decides what `no` or `010` means."""
    if isinstance(node, yaml.ScalarNode):
        return node.value
    if isinstance(node, yaml.SequenceNode):
        return [as_typed(item, name) for item in node.value]
    return yaml_text.construct(node, name)
