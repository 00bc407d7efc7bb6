"""Writes a model from the last good weights of a run or a saved agent."""

from pathlib import Path

from tfrl.backend.devices import open_device
from tfrl.common.errors import RunError
from tfrl.storage import atomic, exporting, exports
from tfrl.storage.weights import find_weights
from tfrl.training.request import plan_stored_agent


def export_weights(source: Path, output: Path, as_lite: bool, torso: str | None) -> int:
    """Returns the step of the policy that it wrote."""
    weights = find_weights(source)
    own_files = exports.own_lite_file if as_lite else exports.own_files
    atomic.refuse_unless_own(output, own_files, "a tfrl export")
    try:
        if isinstance(weights, Path):
            (exporting.convert_to_lite if as_lite else exports.copy_export)(weights, output)
            return exports.read_record(weights)["step"]
        spec = plan_stored_agent(weights["plan"], torso=torso).agent
        device = open_device("cpu")
        from tfrl.agents.model import Model
        from tfrl.agents.policy import PolicyGraph

        model, step = Model(spec, device), weights["agent"]["steps"]
        model.restore(weights["agent"]["variables"], model.variables)
        policy = PolicyGraph(model, spec.interface)
        if as_lite:
            exporting.write_lite(policy, output)
        else:
            exporting.write_saved_model(policy, output, weights["plan"]["record"] | {"step": step})
        return step
    except OSError as error:
        raise RunError(f"Cannot write {output}: {error}.") from None
