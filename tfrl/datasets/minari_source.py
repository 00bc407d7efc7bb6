"""Episodes from a local Minari dataset. Nothing is downloaded."""

from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError, import_extra
from tfrl.datasets import columns, values
from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.experience.episodes import Episodes
from tfrl.experience.footprint import refuse_large_dataset
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface, Spaces
from tfrl.spaces.leaves import BadValue, zeros


def read_minari(name: str, wanted: Wanted) -> Dataset:
    """`name` is a dataset's id, or its folder."""
    source = _open(name)
    spaces = Spaces(source.observation_space, source.action_space)
    interface = wanted.interface or wanted.interface_for(*spaces, ())
    interface.check_env(spaces, f"The dataset {name}")
    rows = int(source.total_steps + source.total_episodes)
    refuse_large_dataset(name, rows, sum(x.nbytes for x in zeros(interface.leaves, 1).values()))
    actions: np.ndarray = np.zeros((rows, *interface.actions.shape), interface.actions.dtype)
    terminated, is_last = np.zeros((2, rows), bool)
    observations, rewards, start = zeros(interface.leaves, rows), np.zeros(rows), 0
    for episode in source.iterate_episodes():
        end = start + len(episode.rewards)  # The row of its final observation.
        try:
            for leaf, read in _leaves(episode, interface).items():
                observations[leaf][start : end + 1] = read
            actions[start:end] = _actions(episode, interface)
            if not np.isfinite(episode.rewards).all():
                raise BadValue("a reward is not finite")
        except ValueError as error:
            raise UsageError(f"{name}, episode {episode.id}: {error}.") from None
        rewards[start:end], terminated[start:end] = episode.rewards, episode.terminations
        is_last[end], start = True, end + 1
    return Dataset(
        Episodes(observations, actions, rewards, terminated, ~is_last, is_last), interface, {}
    )


def _open(name: str) -> Any:
    minari, folder = (
        import_extra("minari", f"Reading {name}, which is no file,", "datasets"),
        Path(name).expanduser(),
    )
    try:
        if folder.is_dir():
            return minari.MinariDataset(folder / "data" if (folder / "data").is_dir() else folder)
        return minari.load_dataset(name, download=False)
    except (OSError, ValueError, KeyError, AssertionError) as error:
        raise UsageError(
            f"The dataset {name} is neither a CSV file nor a local Minari dataset ({error})."
        ) from None


def _leaves(episode: Any, interface: Interface) -> dict[str, np.ndarray]:
    read = {
        leaf.name: leaf.cast(leaf.pick(episode.observations, batched=True), leaf.stored_dtype)
        for leaf in interface.observations.leaves
    }
    if interface.is_masked:
        mask = (episode.infos or {}).get(masks.MASK, masks.in_observation(episode.observations))
        if mask is None:
            raise BadValue("action_mask is on, but it has none in its infos or its observations")
        read[masks.MASK] = np.asarray(mask) != 0
        read[masks.MASK][-1] |= episode.terminations[-1]
    return read


def _actions(episode: Any, interface: Interface) -> np.ndarray:
    def refuse(is_wrong: np.ndarray, column: int, cause: str) -> None:
        if is_wrong.any():
            raise BadValue(f"at step {is_wrong.argmax()}, {cause}")

    flat = columns.flat(interface.actions.space, episode.actions, [len(episode.rewards)])
    refuse(~np.isfinite(flat).all(axis=1), 0, "the action is not finite")
    return values.actions_from(flat, interface.actions, refuse)
