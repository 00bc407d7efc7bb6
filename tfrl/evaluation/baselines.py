"""What a policy is compared with: from the setting's value to players."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from tfrl.common import importing
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.seeding import derive_seed
from tfrl.envs.games import NOBODY, SELF
from tfrl.evaluation.constants import best_constant, typical_action
from tfrl.evaluation.environments import Stream
from tfrl.evaluation.episodes import Allowance, Scorecard, free_seconds
from tfrl.evaluation.players import (
    ConstantPlayer,
    Player,
    PolicyPlayer,
    Predictor,
    RulePlayer,
    UniformPlayer,
)
from tfrl.spaces.interface import SIGNATURE, Interface, Spaces
from tfrl.storage import exports, portable

RANDOM, CONSTANT = "random", "constant"
_WORDS = (RANDOM, CONSTANT, "none")


class Baseline(NamedTuple):
    name: str
    source: Callable[..., Any] | Predictor | Path | None = None  # None for random and constant.


def baseline_names(given: Any) -> tuple[str, ...]:
    """As `config.yaml` records them."""
    return tuple(map(_name, _items(given)))


def find_baselines(given: Any, role: str = "baseline") -> list[Baseline]:
    found: dict[str, Baseline] = {}
    for item in _items(given):
        name = _name(item)
        source = item if callable(item) else getattr(item, "policy", item)  # A Run has one.
        if not callable(source) and hasattr(source, "_predictor"):
            source = source._predictor
        elif name in _WORDS:
            source = None
        elif isinstance(source, str | os.PathLike):
            source = _named(name, role)
        shown = name.removeprefix(importing.UNIMPORTABLE)
        shown += f" ({len(found) + 1})" * (shown in found)
        found[shown] = Baseline(shown, source)
    return list(found.values())


def check_spaces(
    baselines: Sequence[Baseline], spaces: Spaces, role: str = "baseline", place: str = "the task"
) -> None:
    """Before training, and without TensorFlow."""
    for name, source in baselines:
        if isinstance(source, Path):
            is_file = source.is_file()
            record = portable.load(source)[1] if is_file else exports.read_record(source)
            Interface.from_record(record).check_env(spaces, f"For the {role} {name}: {place}")
        elif isinstance(source, Predictor):
            source.interface.check_env(spaces, f"For the {role} {name}: {place}")


def loaded(baseline: Baseline) -> Baseline:
    if not isinstance(baseline.source, Path):
        return baseline
    signatures, record = portable.load_any(baseline.source, "auto")
    return baseline._replace(source=Predictor(Interface.from_record(record), signatures[SIGNATURE]))


def player_for(baseline: Baseline, interface: Interface) -> Player:
    """For any but the constant, which has to be searched for."""
    source = loaded(baseline).source
    if isinstance(source, Predictor):
        return PolicyPlayer(source, reads_for_itself=True)
    return RulePlayer(source) if callable(source) else UniformPlayer(interface.actions)


def matches(baselines: Sequence[Baseline], policy: Scorecard) -> dict[str, Scorecard]:
    """Where players compete, each baseline is scored in games against the policy."""
    return {
        one.name: Scorecard(policy.evaluator, policy.player, policy.stream._replace(rival=index))
        for index, one in enumerate(baselines)
    }


def play_baselines(
    baselines: Sequence[Baseline], policy: Scorecard, episodes: int
) -> dict[str, Scorecard]:
    """For a fixed number of episodes. The policy's card is filled too."""
    evaluator, interface = policy.evaluator, policy.evaluator.probed.interface
    cards = matches(baselines, policy) if evaluator.plays_matches else {}
    for baseline in (one for one in baselines if one.name not in cards):
        if baseline.name == CONSTANT:
            other = Stream(derive_seed(policy.stream.seed, CONSTANT))
            like = Scorecard(evaluator, policy.player, other).play(1)
            allowance = Allowance(evaluator, like.cost(episodes)[0], free_seconds())
            action = best_constant(
                evaluator, other, typical_action(interface.actions, like), like, allowance
            )
            player: Player = ConstantPlayer(interface.actions, action)
        else:
            player = player_for(baseline, interface)
        cards[baseline.name] = Scorecard(evaluator, player, policy.stream)
    Allowance(evaluator, 0).play([policy, *cards.values()], episodes, episodes)
    return cards


def _items(given: Any) -> list[Any]:
    if isinstance(given, str):
        given = [item.strip().strip("'\"") for item in given.strip().strip("[]").split(",")]
    items = given if isinstance(given, list | tuple) else [given]
    return [item for item in items if item is not None and _name(item) not in ("", "none")]


def _name(item: Any) -> str:
    if isinstance(item, str):
        return item.strip().lower() if item.strip().lower() in _WORDS else item.strip()
    if callable(item):
        return importing.name_of(item)
    if path := getattr(item, "logdir", None) or getattr(item, "_path", None):  # A Run or a Policy.
        return os.fspath(path)
    if isinstance(item, os.PathLike):
        return os.fspath(item)
    if not hasattr(item, "_predictor"):
        raise UsageError(
            f"baseline must be {', '.join(_WORDS)}, a rule, a policy, or a list of those, not "
            f"{item!r:.60}."
        )
    return importing.name_of(item)


def _named(name: str, role: str) -> Callable[..., Any] | Path:
    path = Path(name).expanduser()
    if path.exists():
        return path if path.is_file() else exports.find_model(path)
    if ":" in name:
        return importing.import_callable(name, f"The {role}")
    words = _WORDS if role == "baseline" else (SELF, NOBODY, RANDOM)
    raise UsageError(
        f"Unknown {role} '{name}'.{suggestion(name, words)} Give {', '.join(words)}, a rule as "
        "module:name, or the path of a run or an export."
    )
