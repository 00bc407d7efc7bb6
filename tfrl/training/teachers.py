"""What a run starts from: another policy's weights, or a teacher whose actions it imitates."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tfrl.algorithms import AGENTS
from tfrl.common import importing
from tfrl.common.errors import UsageError
from tfrl.evaluation.baselines import Baseline, check_spaces, find_baselines
from tfrl.spaces.interface import Interface, Spaces
from tfrl.storage import exports
from tfrl.storage.folder import find_weights

# The teacher has done the first exploring, and a search leaves its imitator as it is.
IMITATING = dict(
    epsilon_start=0.3,
    initial_std=0.2,
    longest_hold_steps=1,
    normalize_observations=True,
    imitator_sizes=(64, 64),
    search_std=0.15,
)
_ABOUT_THE_INPUTS = (
    "observation_keys",
    "channels",
    "one_hot_limit",
    "history",
    "sets",
    "pick_from",
)


def has_weights(source: str) -> bool:
    """Anything else is a rule, a file of another runtime, or a policy that has no folder."""
    path = Path(source).expanduser()
    return path.is_dir() or not (":" in source or path.is_file())


def is_imitated(given: Mapping[str, Any], source: Mapping[str, Any], agent: str) -> bool:
    """As far as settings show. `source` has those of the weights, if there are any."""
    if not given.get("init_from"):
        return False
    has_an_env = bool(given.get("env")) and "env" in AGENTS[agent].sampler.sources
    if has_weights(given["init_from"]):
        is_alike = AGENTS.get(source.get("agent", agent)) is AGENTS[agent]
        wanted = given.get("imitate")
        wanted = has_an_env and not is_alike if wanted is None else wanted
    elif not (wanted := given.get("imitate") is not False):
        raise UsageError("init_from has no weights to take, so it is imitated. Remove imitate.")
    if wanted and not has_an_env:
        raise UsageError(
            "init_from is imitated in an environment's episodes, so it needs fit or train with an "
            "env, and an agent that learns from that. Or give the weights of a like agent."
        )
    return bool(wanted)


def about_the_inputs(source: Mapping[str, Any]) -> dict[str, Any]:
    """A pupil sees what its teacher saw, and has a network of its own kind."""
    return {name: source[name] for name in _ABOUT_THE_INPUTS if name in source}


def check_teacher(teacher: Any, spaces: Spaces) -> None:
    """Before training, and without TensorFlow."""
    found = find_teacher(teacher)
    if isinstance(found.source, dict):
        interface = Interface.from_record(found.source["plan"]["record"])
        interface.check_env(spaces, f"For init_from={found.name}: the task")
    else:
        check_spaces([found], spaces, "init_from")


def with_the_rule(baselines: Any, names: tuple[str, ...], teacher: Any) -> list[Any]:
    """`baselines` as the user gave them, with their `names`. If they are none, they stay so."""
    items = list(baselines) if isinstance(baselines, list | tuple) else [baselines]
    items = list(names) if isinstance(baselines, str) else items
    name = teacher if isinstance(teacher, str) else importing.name_of(teacher)
    is_named_rule = isinstance(teacher, str) and not Path(teacher).expanduser().exists()
    if not (names and (callable(teacher) or (is_named_rule and not has_weights(teacher)))):
        return items
    others = [x for x in items if x is not teacher and not (isinstance(x, str) and x == name)]
    return [*others, teacher]


def find_teacher(teacher: Any) -> Any:
    """A `Baseline`. Its source is a checkpoint's state where there is no export."""
    if isinstance(teacher, str) and has_weights(teacher):
        path = Path(teacher).expanduser()
        try:
            return Baseline(teacher, exports.find_model(path))
        except UsageError:
            return Baseline(str(path), find_weights(path))  # type: ignore[arg-type]
    return find_baselines([teacher], "init_from")[0]
