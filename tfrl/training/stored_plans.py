"""Plans an agent that was stored, and checks that a run may go on from what it stored."""

import dataclasses
import warnings
from pathlib import Path
from typing import Any

from tfrl.algorithms.declaration import Task
from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.config.files import Layer
from tfrl.datasets.dataset import Dataset
from tfrl.spaces.interface import Interface
from tfrl.spaces.settings import SpaceSettings
from tfrl.storage import migrations
from tfrl.training.config import SCHEMA, Config, resolve_resumed
from tfrl.training.plan import Plan
from tfrl.training.request import check_recorded_torso, own_torso, read_request


def plan_stored_agent(
    description: dict[str, Any], source: Path | None = None, /, **changes: Any
) -> Plan:
    """From `Plan.description`. A torso among `changes` stands in for the recorded one."""
    torso = changes.pop("torso", None)
    layers, objects = read_request(changes, None)
    if torso is None:
        check_recorded_torso(description["settings"], source)
    else:
        is_named = isinstance(torso, str)
        objects["torso"] = importing.import_callable(torso, "The torso") if is_named else torso
    config = _stored_config(description, layers)
    interface = Interface.from_record(description["record"], config.take(SpaceSettings))
    device_used = device_to_keep(description["device_used"], layers)
    return Plan(config, interface, own_torso(config, objects), device_used=device_used)


def _stored_config(description: dict[str, Any], changes: list[Layer]) -> Config:
    stored = SCHEMA.parse_all(description["settings"])
    return resolve_resumed(stored, changes, Task(description["observation_kind"]))


def check_resume(saved: dict[str, Any], plan: Plan) -> None:
    config, step = plan.config, saved["agent"]["steps"]
    # The checkpoint has its own copy of the settings, which catches an edited config.yaml.
    _stored_config(saved["plan"], [Layer(SCHEMA.parse_all(config.as_dict()))])
    # A dataset is known by its digest, so its columns may have been renamed.
    if (
        not dataclasses.replace(plan.interface, columns=None).record().items()
        <= saved["plan"]["record"].items()
    ):
        raise UsageError(
            f"The spaces of {plan.task_name} have changed since this run began. Change them back, "
            "or start a new run."
        )
    # A lone environment plays its last episode to the end, beyond `steps`.
    if config.steps < min(step, saved["plan"]["settings"]["steps"]):
        raise UsageError(
            f"steps is {config.steps}, but this run is already at step {step}. Give a larger "
            "--steps to extend it."
        )
    if saved["agent"]["replay"] is None and config.steps > step:
        steps = plan.agent.sampler.pace.warmup_steps
        pause = f" for {steps:,} steps" if steps else ""
        warnings.warn(
            f"The checkpoint holds no replay, so learning pauses while it refills{pause}.",
            stacklevel=1,
        )


def checked_digest(dataset: Dataset, stored: Layer | None) -> str:
    digest = dataset.episodes.digest()
    if stored and stored.notes.get("fingerprints", {}).get("dataset") != digest:
        fault = "The dataset's episodes are not those that this run began with."
        if not (excuse := migrations.why_a_log_may_differ(stored)):
            raise UsageError(
                f"{fault} Put them back, or start a new run from this one's weights with "
                "--init_from."
            )
        warnings.warn(f"{fault} {excuse} The run goes on with those read now.", stacklevel=1)
    return digest


def device_to_keep(recorded: str, layers: list[Layer]) -> str | None:
    return None if "execution" in layers[-1].values else recorded
