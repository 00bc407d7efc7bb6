"""Reads the `dataset` that a run names: a table, or a local Minari dataset."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.common.errors import UsageError, import_extra
from tfrl.common.importing import UNIMPORTABLE
from tfrl.datasets.columns import flat
from tfrl.datasets.dataset import Dataset, Wanted, actions_from
from tfrl.experience.episodes import Episodes
from tfrl.experience.footprint import refuse_large_dataset
from tfrl.spaces import masks
from tfrl.spaces.interface import Interface, Spaces
from tfrl.spaces.leaves import BadValue, zeros
from tfrl.spaces.structure import parts

IN_MEMORY = f"{UNIMPORTABLE}DataFrame"  # What a run records in place of a path.


def is_frame(source: object) -> bool:
    """Tells without importing pandas."""
    return hasattr(source, "iloc") and hasattr(source, "columns")


def read_dataset(source: Any, columns: dict[str, Any], wanted: Wanted) -> Dataset:
    """`source` is a DataFrame, a path, or the id of a Minari dataset."""
    from tfrl.datasets.tabular import read_tabular

    name = "the DataFrame" if is_frame(source) else str(source)
    path = Path(name).expanduser()
    if is_frame(source):
        dataset = read_tabular(source, columns, wanted)
    elif source == IN_MEMORY:
        raise UsageError(
            "This run learnt from a DataFrame, which is not stored with it. Pass the same rows "
            "again as dataset, in a DataFrame or in a Parquet file."
        )
    elif path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt", ".parquet"):
        try:
            dataset = read_tabular(path, columns, wanted)
        except OSError as error:
            raise UsageError(f"Cannot read the dataset {path}: {error.strerror}.") from None
    elif columns:
        raise UsageError(f"dataset_columns is for a table, but there is no file {path}.")
    else:
        dataset = _read_minari(name, wanted)
    if not dataset.episodes.usable(wanted.needs_outcomes).any():
        raise UsageError(
            f"No step in {name} has a next observation or terminates. Check the episode's column. "
            "If each row is a decision of its own, add a column `terminated` that is always true."
        )
    return dataset


def _read_minari(name: str, wanted: Wanted) -> Dataset:
    """`name` is a dataset's id, or its folder. Nothing is downloaded."""
    minari = import_extra("minari", f"Reading {name}, which is no file,", "datasets")
    from minari.dataset.minari_storage import MinariStorage, is_image_space
    from minari.storage import get_dataset_path

    folder = Path(name).expanduser() if Path(name).expanduser().is_dir() else get_dataset_path(name)
    if not (folder := folder / "data" if (folder / "data").is_dir() else folder).is_dir():
        raise UsageError(f"The dataset {name} is neither a CSV file nor a local Minari dataset.")
    try:
        # Without the spaces, Minari would call whatever function the file names to get them.
        recorded = MinariStorage.read_raw_metadata(folder)
        if not {"observation_space", "action_space"} <= recorded.keys():
            raise ValueError("it does not record its spaces")
        source = minari.MinariDataset(folder)
        dataset = _episodes_of(source, name, wanted)
    except UsageError:
        raise
    except Exception as error:  # Minari, h5py, Arrow and Pillow each fail in their own ways.
        raise UsageError(
            f"Minari {minari.__version__} cannot read {name} ({error!r}). The dataset is damaged, "
            "incomplete or in another version's format. Copy or collect it again."
        ) from None
    spaces = (part for _, part in parts(source.observation_space))
    if source.storage.jpeg_encoding and any(map(is_image_space, spaces)):
        warnings.warn(
            f"{name} holds its pictures as JPEG, which has changed their values. That does little "
            "harm to a camera's, and ruins a grid. Collect it with jpeg_encoding=False.",
            stacklevel=1,
        )
    return dataset


def _episodes_of(source: Any, name: str, wanted: Wanted) -> Dataset:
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
            leaves, actions[start:end] = _checked(episode, interface)
        except BadValue as error:
            raise UsageError(f"{name}, episode {episode.id}: {error}.") from None
        for leaf, values in leaves.items():
            observations[leaf][start : end + 1] = values
        rewards[start:end], terminated[start:end] = episode.rewards, episode.terminations
        is_last[end], start = True, end + 1
    if start != rows:
        raise ValueError(f"it gave {start:,} of its {rows:,} observations")
    episodes = Episodes(observations, actions, rewards, terminated, ~is_last, is_last)
    return Dataset(episodes, interface, episodes.count)


def _checked(episode: Any, interface: Interface) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """An episode's leaves and actions."""

    def refuse(is_wrong: np.ndarray, column: int, cause: str) -> None:
        if is_wrong.any():
            raise BadValue(f"at step {is_wrong.argmax()}, {cause}")

    leaves = {
        leaf.name: leaf.cast(leaf.pick(episode.observations, batched=True), leaf.stored_dtype)
        for leaf in interface.observations.leaves
    }
    taken = flat(interface.actions.space, episode.actions, [len(episode.rewards)])
    refuse(~np.isfinite(episode.rewards), 0, "the reward is not finite")
    refuse(~np.isfinite(taken).all(axis=1), 0, "the action is not finite")
    actions = actions_from(taken, interface.actions, refuse)
    if interface.is_masked:
        mask = (episode.infos or {}).get(masks.MASK, masks.in_observation(episode.observations))
        if np.shape(mask) != (len(actions) + 1, interface.actions.mask_width):
            raise BadValue(
                "its infos and observations do not hold an action_mask for each observation. "
                "Collect it with record_infos=True, or set action_mask=false"
            )
        leaves[masks.MASK] = mask = np.asarray(mask) != 0
        mask[-1] |= episode.terminations[-1]
        is_legal = masks.allow(interface.actions, mask[:-1], actions)
        refuse(~is_legal, 0, "the mask does not allow the action")
    return leaves, actions
