"""From format 2 to format 3."""

from typing import Any

State = dict[str, Any]


def settings(values: State) -> State:
    """Those of a config file, a checkpoint or an export. Any of them may be missing."""
    return values


def checkpoint(state: State) -> State:
    """Its settings and its export record go through the other functions here."""
    return state


def export_record(record: State) -> State:
    return record


def summary(values: State) -> State:
    return values
