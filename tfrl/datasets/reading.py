"""Reads the `dataset` that a run names."""

from pathlib import Path
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.datasets.csv_source import read_csv
from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.datasets.minari_source import read_minari


def read_dataset(name: str, columns: dict[str, Any], wanted: Wanted) -> Dataset:
    path = Path(name).expanduser()
    if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt"):
        try:
            dataset = read_csv(path, columns, wanted)
        except OSError as error:
            raise UsageError(f"Cannot read the dataset {path}: {error.strerror}.") from None
    elif columns:
        raise UsageError(f"dataset_columns is for a CSV file, but there is no file {path}.")
    else:
        dataset = read_minari(name, wanted)
    if not dataset.episodes.usable(wanted.needs_outcomes).any():
        raise UsageError(
            f"No step in {name} has a next observation or terminates. Check the episode's column. "
            "If each row is a decision of its own, add a column `terminated` that is always true."
        )
    return dataset
