"""Episodes from a table with one row per step."""

import dataclasses
import functools
import warnings
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from gymnasium import spaces

from tfrl.common import arrays
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.datasets import cells, columns
from tfrl.datasets.dataset import Dataset, Refuse, Wanted, actions_from, leaves_from
from tfrl.experience.episodes import Episodes
from tfrl.spaces import masks
from tfrl.spaces.columns import Columns, loose_name
from tfrl.spaces.interface import Interface
from tfrl.spaces.structure import parts
from tfrl.storage import tables

# A gap is so many usual strides or more, where the steps come at a regular pace and where not.
_GAP, _IRREGULAR_GAP = 1.5, 50
_EMPTY = "the cell is empty. Fill it in, or remove the episode"
_OR_IGNORE = "If the column means something else, put `{}: null` in dataset_columns"


def read_tabular(source: Path | pd.DataFrame, given: dict[str, Any], wanted: Wanted) -> Dataset:
    named = columns.given_names(given)
    known = wanted.interface and wanted.interface.columns  # Of the log that a policy learnt from.
    usual = known.roles if known else {}
    if isinstance(source, Path):
        table = tables.open_file(source, functools.partial(columns.is_wanted, named=usual | named))
    else:
        table = tables.of_frame(source, "The DataFrame")
    header = set(map(loose_name, table.header))
    named = {role: x for role, x in usual.items() if {*map(loose_name, x)} <= header} | named
    roles = columns.find_roles(table.name, table.header, named, wanted.interface)
    return _Log(table, roles, wanted).dataset()


class _Log:
    def __init__(self, table: tables.Table, roles: columns.Roles, wanted: Wanted) -> None:
        self._table, self._roles, self._wanted = table, roles, wanted
        if not (wanted.interface and wanted.interface.is_masked):
            roles.pop("action_mask", None)
        self._refuse_missing_columns()
        declared = {*roles.pop(columns.CATEGORIES, []), *table.categorical}
        self._next_of = dict(
            zip(roles["observation"], roles.get("next_observation", []), strict=False)
        )
        known = self._known_categories()
        self._load(declared | known.keys())
        self._categories = known if wanted.interface else self._find_categories(declared)

    def dataset(self) -> Dataset:
        episode, times = self._put_in_order()
        terminated, has_ended = self._ends()
        is_at_the_end = np.append(np.diff(episode) != 0, True)
        # A row with no action, after an episode's last step, holds its final observation.
        is_step = ~self._are_empty("action")
        is_last = is_at_the_end | ~is_step | (has_ended & np.append(is_step[1:], True))
        is_step |= np.append(True, is_last[:-1])
        is_step |= ~(is_at_the_end | np.append(False, has_ended[:-1]))
        count = int(is_last.sum())
        if times is not None:
            self._table.refuse(self._roles["step"][0], np.isinf(times) & is_step, _EMPTY)
            is_last |= self._gaps(times, is_last | has_ended)

        interface, actions = self._interface_and_actions(is_step)
        observations = self._leaves("observation", interface, np.ones_like(is_step))
        if interface.is_masked:
            mask = self._values("action_mask", self._roles["action_mask"], np.ones_like(is_step))
            is_terminal = ~is_step & np.roll(terminated, 1)
            observations[masks.MASK] = mask = (mask != 0) | is_terminal[:, None]
            is_illegal = is_step & ~masks.allow(interface.actions, mask, actions)
            cause = "the row's mask does not allow this action"
            self._table.refuse(self._roles["action"][0], is_illegal, cause)
        rewards = np.zeros(len(is_step))
        if has_rewards := "reward" in self._roles:
            rewards = self._values("reward", self._roles["reward"], is_step)[:, 0] * is_step
        episodes = Episodes(observations, actions, rewards, terminated & is_step, is_step, is_last)
        is_ordered, propensities = True, self._propensities(is_step, interface)
        if self._next_of:
            episodes, is_ordered = self._with_next_observations(episodes, interface)
            if not is_ordered and "episode" in self._roles:
                count = int(is_at_the_end.sum())
            elif not is_ordered:
                count = max(1, int(has_ended.sum()))
        return Dataset(episodes, interface, count, has_rewards, is_ordered, propensities)

    def _propensities(self, is_step: np.ndarray, interface: Interface) -> np.ndarray | None:
        if "propensity" not in self._roles:
            return None
        values = self._values("propensity", self._roles["propensity"], is_step)[:, 0]
        is_wrong = (values <= 0) | (values > (np.inf if interface.actions.amounts else 1))
        cause = "it must be the chance with which the action was taken, above 0 and at most 1"
        cause += f". {_OR_IGNORE.format('propensity')}"
        self._table.refuse(self._roles["propensity"][0], is_wrong & is_step, cause)
        return np.asarray(values[is_step])

    def _load(self, declared: set[int]) -> None:
        """Leaves out empty rows and totals."""
        table, roles = self._table, self._roles
        used = {place for places in roles.values() for place in places}
        texts = {*roles.get("episode", []), *declared}
        texts |= {self._next_of[place] for place in declared & self._next_of.keys()}
        exact = {x for role in roles if not role.endswith("observation") for x in roles[role]}
        table.load(sorted(used - texts), texts, cells.TOTALS, coarse=used - exact)
        table.keep(~np.all([table.is_empty(place) for place in used], axis=0))
        if len(table.rows):
            amounts = [*roles["observation"], *roles["action"], *roles.get("reward", [])]
            is_total = cells.totals(table, set(table.labels) - declared, amounts)
            if rows := table.rows[is_total].tolist():
                more = f", and so are {len(rows) - 1} more down to row {rows[-1]}" * (len(rows) > 1)
                warnings.warn(
                    f"{table.name}, row {rows[0]}: this is the total of other rows, so it is left "
                    f"out{more}. If a word such as Total is a name, list its column under "
                    "`categories` in dataset_columns.",
                    stacklevel=1,
                )
                table.keep(~is_total)
        if not len(table.rows):
            raise UsageError(f"{table.name} has no rows under its header.")

    def _known_categories(self) -> dict[int, list[Any]]:
        """Those of a policy that learnt from another table, by their places in this one."""
        if not (known := self._wanted.interface and self._wanted.interface.columns):
            return {}
        places = [*self._roles["observation"], *self._roles["action"]]
        pairs = zip(places, [*known.observation, *known.action], strict=True)
        found = {x: known.categories[name] for x, name in pairs if name in known.categories}
        return found | {self._next_of[x]: found[x] for x in found.keys() & self._next_of.keys()}

    def _find_categories(self, declared: set[int]) -> dict[int, list[Any]]:
        table, found = self._table, dict[int, list[Any]]()
        for place in (*self._roles["observation"], *self._roles["action"]):
            is_code = (
                cells.holds_codes if place in self._roles["action"] else cells.would_merge_codes
            )
            if place in declared or is_code(table, place) or cells.holds_words(table, place):
                both = [place, self._next_of.get(place, place)]
                found |= dict.fromkeys(both, cells.categories(table, both))
        return found

    def _put_in_order(self) -> tuple[np.ndarray, np.ndarray | None]:
        """Episodes in the order of their first rows, and steps by `step` or else as they came.

        Returns each row's episode and time. A row with no time comes last.
        """
        table, episode = self._table, np.zeros(len(self._table.rows), np.int64)
        for place in self._roles.get("episode", []):
            labels, codes = table.text(place)
            table.refuse(place, codes < 0, "the cell is empty. Give every row its episode")
            cells.warn_of_like_names(table, labels, "episodes")
            episode = pd.factorize(codes)[0]
        order, times = np.argsort(episode, kind="stable"), None
        for place in self._roles.get("step", []):
            times = np.nan_to_num(cells.times(table, place), nan=np.inf)
            by_time = np.lexsort((times, episode))
            is_same = np.diff(episode[order]) == 0
            is_repeat = np.zeros(len(order), bool)
            is_repeat[by_time[1:]] = is_same & (times[by_time[1:]] == times[by_time[:-1]])
            # Steps may start again after a row that ends an episode.
            is_open = ~(self._ends()[1] | self._are_empty("action"))[order[:-1]]
            goes_back = (is_same & is_open & (times[order[1:]] <= times[order[:-1]])).any()
            if not is_repeat.any():
                order = by_time
            elif goes_back and not self._next_of:
                fix = "Remove one row, or name the episode's column in dataset_columns"
                cause = f"its episode has this step twice. {fix}. {_OR_IGNORE.format('step')}"
                table.refuse(place, is_repeat, cause)
        table.keep(order)
        return episode[order], None if times is None else times[order]

    def _gaps(self, times: np.ndarray, is_last: np.ndarray) -> np.ndarray:
        """Marks each row after which steps are missing."""
        is_gap = np.zeros_like(is_last)
        rows = np.flatnonzero(~is_last[:-1] & np.isfinite(times[1:]))
        if self._next_of or not len(rows):
            return is_gap
        strides = times[rows + 1] - times[rows]
        usual = np.quantile(strides, 0.5, method="lower")
        is_regular = np.isclose(strides, usual, 0.15, 0).mean() >= 0.5
        is_gap[rows] = strides >= usual * (_GAP if is_regular else _IRREGULAR_GAP)
        if count := int(is_gap.sum()):
            warnings.warn(
                f"{self._table.name}: its steps have {count:,} gap{'s' * (count > 1)}, the first "
                f"after row {self._table.rows[is_gap].min()}. No step is learnt across a gap. If "
                "no row is missing, sort the rows and put `step: null` in dataset_columns.",
                stacklevel=1,
            )
        return is_gap

    def _ends(self) -> tuple[np.ndarray, np.ndarray]:
        """Which rows terminate, and which end an episode in either way. An empty cell is false."""
        terminated, truncated = flags = np.zeros((2, len(self._table.rows)), bool)
        for role, flag in zip(("terminated", "truncated"), flags, strict=True):
            for place in self._roles.get(role, []):
                values = cells.floats(self._table, place)
                is_wrong = (values != 0) & (values != 1) & ~self._table.is_empty(place)
                cause = f"it must be true or false, or 1 or 0. {_OR_IGNORE.format(role)}"
                self._table.refuse(place, is_wrong, cause)
                flag[:] = values == 1
        if list(map(loose_name, self._names("terminated"))) == ["done"]:  # It stands for both.
            terminated &= ~truncated
        return terminated, terminated | truncated

    def _interface_and_actions(self, is_step: np.ndarray) -> tuple[Interface, np.ndarray]:
        header, places = self._table.header, self._roles["action"]
        own = [x for x in (*self._roles["observation"], *places) if x in self._categories]
        named = Columns(
            {role: self._names(role) for role in self._roles},
            {header[place]: self._categories[place] for place in own},
        )
        values, interface = self._values("action", places, is_step), self._wanted.interface
        if interface is None:
            space, choice = _action_space(values, named)
            interface = self._wanted.interface_for(named.observation_space(), space, choice)
        keys = (interface.columns or named).action
        is_its_own = interface.columns or not self._wanted.interface
        if is_its_own and set(keys) == {
            path[0] for path, _ in parts(interface.actions.space) if path
        }:
            order = np.argsort(keys)  # Columns of different kinds are the keys of a Dict.
            values, places = values[:, order], [places[index] for index in order]
        actions = actions_from(values, interface.actions, self._refusing(places))
        return dataclasses.replace(interface, columns=named), actions

    def _leaves(self, role: str, interface: Interface, is_needed: np.ndarray) -> Arrays:
        places = sorted(self._roles[role], key=lambda place: place not in self._categories)
        leaves = interface.observations.leaves
        dtype = np.float64 if any(x.stored_dtype.kind == "i" for x in leaves) else np.float32
        values = self._values(role, places, is_needed, dtype)
        return leaves_from(values, leaves, self._refusing(places))

    def _with_next_observations(
        self, episodes: Episodes, interface: Interface
    ) -> tuple[Episodes, bool]:
        """Adds a row for each next observation that is not the next row's.

        Also returns whether most of them are. If not, those that match do so by chance.
        """
        is_known = episodes.is_step & ~self._are_empty("next_observation")
        nexts = self._leaves("next_observation", interface, is_known)
        follows = ~episodes.is_last
        for name, values in nexts.items():
            is_same = values[:-1] == episodes.observations[name][1:]
            follows[:-1] &= is_same.all(axis=tuple(range(1, values.ndim)))
        is_ordered = bool(2 * follows.sum() >= (is_known & ~episodes.is_last).sum())
        follows &= is_known & is_ordered
        is_added = is_known & ~follows
        if interface.is_masked:  # The next observation's mask is known only from the next row.
            if not is_ordered:
                raise UsageError(f"With masks, the rows of {self._table.name} must be in order.")
            is_added &= episodes.terminated
        rows = np.repeat(np.arange(len(follows)), 1 + is_added)
        is_own = np.diff(rows, prepend=-1) > 0
        observations = arrays.rows(episodes.observations, rows)
        for name, values in observations.items():
            values[~is_own] = nexts[name][is_added] if name in nexts else True
        outcomes = (episodes.rewards, episodes.terminated, episodes.is_step)
        rewards, terminated, is_step = (values[rows] * is_own for values in outcomes)
        is_last = ~is_own | ~(follows | is_added)[rows]
        actions = episodes.actions[rows]
        return Episodes(observations, actions, rewards, terminated, is_step, is_last), is_ordered

    def _values(
        self, role: str, places: list[int], is_needed: np.ndarray, dtype: type = np.float64
    ) -> np.ndarray:
        """`[rows, places]`. A cell that is empty and not needed repeats one that is."""
        values: np.ndarray = np.empty((len(is_needed), len(places)), dtype)
        for column, place in zip(values.T, places, strict=True):
            if place in self._categories:
                read = cells.indices(self._table, place, self._categories[place])
                self._table.refuse(place, read < 0, "the policy has not learnt this category")
            else:
                read = cells.numbers(self._table, place)
            self._table.refuse(place, (is_empty := np.isnan(read)) & is_needed, _EMPTY)
            column[:] = read
            column[is_empty] = 0 if role == "reward" else np.nan_to_num(read[is_needed.argmax()])
        return values

    def _refuse_missing_columns(self) -> None:
        table, roles, interface = self._table, self._roles, self._wanted.interface
        expected = columns.recorded_names(interface) if interface else {}
        needed = ["observation", "action", *["reward"] * self._wanted.needs_outcomes]
        for role in [*needed, *["action_mask"] * bool(expected.get("action_mask"))]:
            if role not in roles:
                raise UsageError(
                    f"Which columns of {table.name} are the {role}? Say so, as in "
                    "--dataset_columns='{observation: [a, b], action: [c], reward: d}'"
                    f"{', or set action_mask=false' * (role == 'action_mask')}. Its columns are: "
                    f"{', '.join(table.header[:40])}."
                )
            if role in expected and len(expected[role]) != len(roles[role]):
                raise UsageError(
                    f"The environment's {role} has {len(expected[role])} numbers, but {table.name} "
                    f"has {len(roles[role])} columns for it. Name them in order with "
                    "dataset_columns."
                )
        if len(roles.get("next_observation", roles["observation"])) != len(roles["observation"]):
            raise UsageError(
                f"{table.name} needs one column of next_observation for each of the observation. "
                "Name them in the same order in dataset_columns, or put `next_observation: null`."
            )

    def _names(self, role: str) -> list[str]:
        return [self._table.header[place] for place in self._roles.get(role, [])]

    def _are_empty(self, role: str) -> np.ndarray:
        return np.asarray(np.all([self._table.is_empty(x) for x in self._roles[role]], axis=0))

    def _refusing(self, places: list[int]) -> Refuse:
        return lambda is_wrong, index, cause: self._table.refuse(places[index], is_wrong, cause)


def _action_space(values: np.ndarray, named: Columns) -> tuple[spaces.Space, list[str]]:
    """What the logged actions show. The list holds the values of one choice."""
    low, high, names = values.min(axis=0), values.max(axis=0), named.action
    is_whole = (np.floor(values) == values).all(axis=0)
    is_category = np.isin(names, list(named.categories))
    if len(names) == 1 and is_whole[0]:
        seen = np.unique(values)
        if is_category[0] or len(seen) <= cells.MOST_OPTIONS:
            space = spaces.Discrete(int(high[0] - low[0]) + 1, start=int(low[0]))
            return space, [str(int(value)) for value in seen]
    is_choice = is_category | (is_whole & (high - low < cells.MOST_OPTIONS))

    def space_of(some: slice) -> spaces.Space:
        if is_choice[some].all():
            return spaces.MultiDiscrete(high[some] - low[some] + 1, start=low[some])
        dtype = np.int64 if is_whole[some].all() else np.float32
        return spaces.Box(low[some].astype(dtype), high[some].astype(dtype), dtype=dtype)

    if len(set(zip(is_choice.tolist(), is_whole.tolist(), strict=True))) == 1:
        return space_of(slice(None)), []
    return spaces.Dict({name: space_of(slice(i, i + 1)) for i, name in enumerate(names)}), []
