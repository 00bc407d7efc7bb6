"""Brings what an earlier release stored up to the current format, as it is read.

Each `format_N` module takes format N to the next one. No other package knows of old formats.
"""

import base64
import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.importing import UNIMPORTABLE
from tfrl.config.files import Layer
from tfrl.storage.migrations import format_1, format_2
from tfrl.storage.migrations.format_1 import passed_a_checkpoint as passed_a_checkpoint

State = dict[str, Any]


def config_file(layer: Layer, is_of_a_run: bool = False) -> Layer:
    """A run's own file is completed by its release's defaults, so that today's may change."""
    values, version = layer.values, layer.format_version
    if version >= 3:
        return layer
    defaults = format_2.defaults(values)
    if version < 2:
        defaults |= format_1.IMPLIED_SETTINGS
        values = format_1.completed(values) if is_of_a_run else values
    return dataclasses.replace(layer, values=format_2.settings(values), defaults=defaults)


def sweep_settings(flags: State, file: State, version: int) -> tuple[State, Layer]:
    """Those of one run. A sweep keeps its version, since a search's settings vary by run."""
    if version >= 3:
        return flags, Layer(file)
    whole = config_file(Layer(file | flags, format_version=2))  # sweep.json had no version 2.
    flags, file = ({name: whole.values[name] for name in given} for given in (flags, file))
    return flags, Layer(file, defaults=whole.defaults)


def fingerprints(config: Layer, run: Path) -> dict[str, str]:
    """Of a run's Python objects. Format 1 recorded none."""
    env = config.values.get("env", "")
    if "fingerprints" not in config.notes and UNIMPORTABLE in env:
        warnings.warn(
            f"{run} does not record which function its environment was, so it is grouped with "
            f"every such run on {env}.",
            stacklevel=1,
        )
    return config.notes.get("fingerprints", {})


def why_a_log_may_differ(run: Layer) -> str:
    """A run knows its dataset by a digest of the episodes, which depends on the reader."""
    reason = "tfrl 0.1 read gaps, totals and some columns in another way, or the file has changed."
    return reason if run.format_version < 3 else ""


def checkpoint(state: State, version: int) -> State:
    """Parts that were not read are None, and stay so."""
    if version < 2:
        state = format_1.checkpoint(state)
    if version < 3:
        state = format_2.checkpoint(state)
        plan = state["plan"]
        plan["settings"] = format_2.NETWORKS | format_2.settings(plan["settings"])
        plan["record"] = _export_record(plan["record"])
    return state


def export_record(record: State) -> State:
    """It keeps its `format_version`, since the graph beside it stays as it is."""
    return _export_record(record) if record["format_version"] < 3 else record


def summary(values: State) -> State:
    return format_2.summary(values) if values["format_version"] < 3 else values


def exported_settings(record: State, read_its_run: Callable[[], Layer | None]) -> State:
    """Those on which an export's weights depend. Format 1 left them to the run's config file."""
    implied = format_2.exported_networks(record) if record["format_version"] < 3 else {}
    if "settings" in record:
        return implied | record["settings"]
    run = read_its_run()
    return implied | (run.values if run else format_1.IMPLIED_SETTINGS)


def exported_variables(record: State, values: list[np.ndarray], wanted: list[str]) -> Arrays:
    """`wanted` has the names that a policy reads, in the order in which it reads them."""
    if "variables" not in record:
        return format_2.variables(format_1.exported_variables(record, values, wanted))
    named = dict(zip(record["variables"], values, strict=True))
    return format_2.variables(named) if record["format_version"] < 3 else named


def is_unmarked_picture(png: bytes, page: Path) -> bool:
    """A report of format 1 did not mark its pictures, but its page holds a copy of each."""
    return page.is_file() and b"base64," + base64.b64encode(png) + b'"' in page.read_bytes()


def is_unmarked_lite_file(content: bytes) -> bool:
    """A Lite file of format 1 has no record, but has the names of tfrl's signature."""
    return all(mark in content for mark in (b"TFL3", b"serving_default_observation", b"action"))


def _export_record(record: State) -> State:
    if "settings" in record:
        record = record | {"settings": format_2.settings(record["settings"])}
    return format_2.export_record(record)
