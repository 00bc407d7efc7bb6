"""Reads what a user gave: keywords, a config file, Python objects, and a warm start's source."""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.common.fingerprints import fingerprint
from tfrl.config.files import Layer, read_config
from tfrl.config.values import parse_mapping
from tfrl.datasets.reading import IN_MEMORY, is_frame
from tfrl.envs.factory import env_name, without_state
from tfrl.evaluation.baselines import baseline_names
from tfrl.evaluation.opponents import opponents_name
from tfrl.networks.settings import BUILT_IN_TORSOS
from tfrl.storage import migrations
from tfrl.storage.exports import whole_folder
from tfrl.storage.folder import settings_behind
from tfrl.training.config import (
    SCHEMA,
    Config,
)
from tfrl.training.teachers import has_weights

ConfigFile = str | Path | Layer | None  # Its path, or what has been read from it.
_MAY_BE_FUNCTIONS = ("env", "eval_env", "torso")
_MAY_HOLD_OBJECTS = ("env_kwargs", "eval_env_kwargs")


class Request(NamedTuple):
    layers: list[Layer]
    objects: dict[str, Any]  # By setting. In the layers, a name or a label stands in for each.


def read_request(settings: Mapping[str, Any], config_file: ConfigFile) -> Request:
    objects = {
        name: value
        for name, value in settings.items()
        if name in _MAY_BE_FUNCTIONS and value is not None and not isinstance(value, str)
    }
    if "torso" in objects and (
        not callable(objects["torso"]) or hasattr(objects["torso"], "weights")
    ):
        raise UsageError("torso must be a function from the observation spec to a Keras model.")
    names = {name: env_name(function) for name, function in objects.items()}
    if is_frame(settings.get("dataset")):
        objects["dataset"], names["dataset"] = settings["dataset"], IN_MEMORY
    if settings.get("baseline") is not None:
        objects["baseline"] = settings["baseline"]
    if settings.get("opponents") is not None and not isinstance(settings["opponents"], str):
        objects["opponents"] = settings["opponents"]
        names["opponents"] = opponents_name(settings["opponents"])
    if not isinstance(source := settings.get("init_from"), str | os.PathLike | None):
        objects["init_from"], names["init_from"] = source, _name_of_a_start(source)
    if settings.get("wrappers") and not isinstance(settings["wrappers"], str):
        objects["wrappers"] = settings["wrappers"]
    for name in _MAY_HOLD_OBJECTS:
        if isinstance(settings.get(name), Mapping):
            objects[name] = parse_mapping(name, settings[name])
    if isinstance(config_file, str | os.PathLike):
        config_file = migrations.config_file(read_config(Path(config_file).expanduser(), SCHEMA))
    keywords = Layer(SCHEMA.parse_all({**settings, **names}))
    return Request([config_file, keywords] if config_file else [keywords], objects)


def fingerprints_of(objects: dict[str, Any], recorded: dict[str, Any]) -> dict[str, str]:
    unnamed = [name for name in objects if importing.UNIMPORTABLE in str(recorded[name])]
    return {
        x: fingerprint(without_state(objects[x]))
        for x in unnamed
        if x not in ("dataset", "baseline", "opponents", "init_from")
    }


def warm_start_settings(given: dict[str, Any]) -> dict[str, Any]:
    source = given.get("init_from")
    return (
        settings_behind(Path(source).expanduser(), SCHEMA) if source and has_weights(source) else {}
    )


def check_the_starts_torso(given: dict[str, Any], source: dict[str, Any]) -> None:
    if source and "torso" not in given:
        check_recorded_torso(source, Path(given["init_from"]).expanduser())


def _name_of_a_start(source: Any) -> str:
    try:
        (name,) = baseline_names(source)
    except ValueError:
        raise UsageError(
            f"init_from must be one rule, policy, run or path, not {source!r:.60}."
        ) from None
    return name


def check_recorded_torso(settings: dict[str, Any], source: Path | None) -> None:
    name = settings.get("torso", "")
    importing.check_recorded(name, "torso", name, source and whole_folder(source))


def own_torso(config: Config, objects: dict[str, Any]) -> Callable[..., Any] | None:
    if config.torso in BUILT_IN_TORSOS:
        return None
    return objects.get("torso") or importing.import_callable(config.torso, "The torso")
