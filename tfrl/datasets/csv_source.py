"""Episodes from a CSV file with one row per step."""

import dataclasses
import functools
import warnings
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.datasets import columns, values
from tfrl.datasets.dataset import Dataset, Wanted
from tfrl.datasets.table import Table
from tfrl.experience.episodes import Episodes
from tfrl.experience.footprint import refuse_large_dataset
from tfrl.spaces import masks
from tfrl.spaces.columns import Columns

_FLOAT32_MAX = float(np.finfo(np.float32).max)


def read_csv(path: Path, given_columns: dict[str, Any], wanted: Wanted) -> Dataset:
    named = columns.given_names(given_columns)
    table = Table(path, functools.partial(columns.is_wanted, named=named))
    log = _Log(table, columns.find_roles(table, named, wanted.interface), wanted)
    log.put_in_order()
    return log.dataset()


class _Log:
    """Holds a `[rows, columns]` array for each role."""

    def __init__(self, table: Table, roles: columns.Roles, wanted: Wanted) -> None:
        self._table, self._roles, self._wanted = table, roles, wanted
        if not (wanted.interface and wanted.interface.is_masked):
            roles.pop("action_mask", None)
        self._refuse_missing_columns()
        most, leaves = table.most_rows(), wanted.interface.leaves if wanted.interface else ()
        refuse_large_dataset(str(table.path), most, 4 * sum(map(len, roles.values())))
        is_exact = {"observation": any(leaf.stored_dtype.kind == "i" for leaf in leaves)}
        is_exact |= dict.fromkeys(("terminated", "truncated", "action_mask"), False)
        self._arrays = {
            role: np.empty(
                (most, len(places)), np.float64 if is_exact.get(role, True) else np.float32
            )
            for role, places in roles.items()
        }
        self._rows = np.empty(most, np.int32)
        self._read()

    def put_in_order(self) -> None:
        """Episodes in the order of their first rows, and steps by `step` or else as they came."""
        keys = [self._arrays[role][:, 0] for role in ("step", "episode") if role in self._arrays]
        if keys and (np.diff(order := np.lexsort(keys)) != 1).any():
            self._rows = self._rows[order]
            for array in self._arrays.values():
                for column in array.T:
                    column[:] = column[order]
        if "step" in self._arrays:
            is_repeat = np.append(False, np.all([np.diff(key) == 0 for key in keys], axis=0))
            self._refuse("step", is_repeat, 0, "its episode has this step twice. Remove one row")

    def dataset(self) -> Dataset:
        arrays, count = self._arrays, len(self._rows)
        terminated, truncated = self._flags("terminated"), self._flags("truncated")
        episode = arrays.pop("episode", np.zeros((count, 1)))[:, 0]
        is_at_the_end = np.append(np.diff(episode) != 0, True)
        # A row with no action, after an episode's last step, holds its final observation.
        is_step: Any = ~np.isnan(arrays["action"]).all(axis=1)
        has_ended = terminated | truncated
        is_last = is_at_the_end | ~is_step | (has_ended & np.append(is_step[1:], True))
        is_step |= np.append(True, is_last[:-1]) | ~(
            is_at_the_end | np.append(False, has_ended[:-1])
        )
        for role in ("observation", "action", "reward", "action_mask"):
            for index, column in enumerate(arrays.get(role, np.zeros((0, 0))).T):
                is_empty = np.isnan(column)
                is_needed = is_step | (role in ("observation", "action_mask"))
                self._refuse(
                    role,
                    is_empty & is_needed,
                    index,
                    "the cell is empty. Fill it in, or remove the episode",
                )
                column[is_empty] = column[0] if role == "action" else 0
        names = {
            role: [self._table.header[x] for x in places] for role, places in self._roles.items()
        }
        interface = self._wanted.interface or self._interface_of_the_data(names["action"])
        observations = values.leaves_from(
            arrays["observation"],
            interface.observations.leaves,
            functools.partial(self._refuse, "observation"),
        )
        actions = values.actions_from(
            arrays["action"], interface.actions, functools.partial(self._refuse, "action")
        )
        if interface.is_masked:
            observations[masks.MASK] = mask = (arrays["action_mask"] != 0) | (
                ~is_step & np.roll(terminated, 1)
            )[:, None]
            is_illegal = is_step & ~masks.allow(interface.actions, mask, actions)
            self._refuse("action", is_illegal, 0, "the row's mask does not allow this action")
        rewards = arrays["reward"][:, 0] * is_step if "reward" in arrays else np.zeros(count)
        episodes = Episodes(observations, actions, rewards, terminated & is_step, is_step, is_last)
        interface = dataclasses.replace(interface, columns=Columns(names))
        return Dataset(episodes, interface, names, "reward" in arrays)

    def _read(self) -> None:
        labels, episodes, count = self._roles.get("episode", []), dict[str, int](), 0
        numbers = [x for role, places in self._roles.items() if role != "episode" for x in places]
        if set(labels) & set(numbers):
            raise UsageError(
                "dataset_columns: the episode's column can have no other role. Copy it."
            )
        for rows, read in self._table.parts(numbers, labels):
            for place in labels:
                if (is_empty := np.equal(read[place], None)).any():  # type: ignore[call-overload]
                    raise self._table.error(
                        rows[is_empty.argmax()],
                        place,
                        "the cell is empty. Give every row its episode",
                    )
                read[place] = [episodes.setdefault(label, len(episodes)) for label in read[place]]
            for role, places in self._roles.items():
                for index, place in enumerate(places):
                    if role != "episode" and (is_huge := np.abs(read[place]) > _FLOAT32_MAX).any():
                        raise self._table.error(
                            rows[is_huge.argmax()], place, "the number is beyond float32"
                        )
                    self._arrays[role][count : count + len(rows), index] = read[place]
            self._rows[count : count + len(rows)] = rows
            count += len(rows)
        if not count:
            raise UsageError(f"{self._table.path} has no rows under its header.")
        self._warn_of_like_labels(episodes)
        if self._ends_in_a_total(count):
            count -= 1
            warnings.warn(
                f"{self._table.path}, row {self._rows[count]}: this is the total of the rows "
                "above, so it is left out.",
                stacklevel=1,
            )
        self._arrays = {role: array[:count] for role, array in self._arrays.items()}
        self._rows = self._rows[:count]
        if "step" in self._arrays:
            self._refuse(
                "step", np.isnan(self._arrays["step"][:, 0]), 0, "the cell is empty. Fill it in"
            )

    def _ends_in_a_total(self, count: int) -> bool:
        summed = [self._arrays[x][:count] for x in ("observation", "reward") if x in self._arrays]
        last = np.concatenate([array[-1] for array in summed])
        sums = np.concatenate([array[:-1].sum(axis=0, dtype=np.float64) for array in summed])
        return count > 3 and np.allclose(last, sums, 1e-4, 0) and int(np.count_nonzero(last)) > 1

    def _warn_of_like_labels(self, labels: Iterable[str]) -> None:
        """Only the user knows whether they are a slip or two ids."""
        seen: dict[str, str] = {}
        for label in labels:
            if (first := seen.setdefault(label.casefold().rstrip("."), label)) != label:
                warnings.warn(
                    f"{self._table.path}: {first!r} and {label!r} are read as two episodes. If "
                    "they are one, spell them alike.",
                    stacklevel=1,
                )
                return

    def _flags(self, role: str) -> np.ndarray:
        """An empty cell is false."""
        column = np.nan_to_num(self._arrays.pop(role, np.zeros((len(self._rows), 1)))[:, 0])
        self._refuse(role, (column != 0) & (column != 1), 0, "it must be true or false, or 1 or 0")
        return np.asarray(column == 1)

    def _interface_of_the_data(self, names: list[str]) -> Any:
        space, choice = values.action_space_of(self._arrays["action"], names)
        if isinstance(space, spaces.Dict):
            order = sorted(range(len(names)), key=names.__getitem__)
            self._arrays["action"] = self._arrays["action"][:, order]
        observed = spaces.Box(-np.inf, np.inf, (len(self._roles["observation"]),))
        return self._wanted.interface_for(observed, space, choice)

    def _refuse_missing_columns(self) -> None:
        table, interface = self._table, self._wanted.interface
        counts = (
            {role: len(names) for role, names in columns.recorded_names(interface).items()}
            if interface
            else {}
        )
        needed = ["observation", "action", *["reward"] * self._wanted.needs_outcomes]
        for role in [*needed, *["action_mask"] * bool(counts.get("action_mask"))]:
            if role not in self._roles:
                raise UsageError(
                    f"Which columns of {table.path} are the {role}? Say so, as in "
                    "--dataset_columns='{observation: [a, b], action: [c], reward: d}'. Its "
                    f"columns are: {', '.join(table.header[:40])}."
                )
            if counts.get(role, found := len(self._roles[role])) != found:
                raise UsageError(
                    f"The environment's {role} has {counts[role]} numbers, but {table.path} has "
                    f"{found} columns for it. Name them in order with dataset_columns."
                )

    def _refuse(self, role: str, is_wrong: np.ndarray, index: int, cause: str) -> None:
        if is_wrong.any():
            raise self._table.error(self._rows[is_wrong].min(), self._roles[role][index], cause)
