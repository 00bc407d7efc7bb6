"""What an export takes and gives: the checks and names that `Policy` and the server share."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.calibration.monitor import MONITOR, NEXT, Transitions
from tfrl.common.arrays import Arrays
from tfrl.experience.carried import PAST, PAST_ACTION, PAST_IS_REAL, carried_fields
from tfrl.spaces import masks
from tfrl.spaces.actions import RowActions, from_outputs, output_names
from tfrl.spaces.interface import SIGNATURE, Interface
from tfrl.spaces.leaves import BadValue

_LARGEST_MEMORY = 2**24  # An LSTM's cell adds at most 1 a step, which float32 loses from here on.


class _StateLayout(NamedTuple):
    """Where a state holds categories, and where its memory begins."""

    choices: np.ndarray
    steps: np.ndarray  # Of each choice. The state begins with a flag for each step.
    low: np.ndarray
    high: np.ndarray
    memory_start: int

    @classmethod
    def of(cls, interface: Interface, history: int) -> "_StateLayout":
        ranges = {PAST + leaf.name: leaf.categories for leaf in interface.observations.leaves}
        ranges |= {PAST_IS_REAL: [(0, 2)], PAST_ACTION: [(0, n) for n in interface.actions.choices]}
        if isinstance(interface.actions, RowActions):  # A list may have any length.
            ranges[PAST_ACTION] = []
        entries, start = [], 0
        for name, field in carried_fields(interface, history, 0).items():
            for step in range(history - 1):
                for place, (first, count) in enumerate(ranges[name], start):
                    entries.append((place, step, first, first + count - 1))
                start += math.prod(field.shape[1:])
        choices, steps, low, high = np.array(entries, np.int64).reshape(-1, 4).T
        return cls(choices, steps, low.astype(np.float32), high.astype(np.float32), start)


class ExportSpec:
    """Its methods raise `BadValue`."""

    def __init__(self, record: Mapping[str, Any]) -> None:
        self.interface = interface = Interface.from_record(dict(record))
        self.columns = columns = interface.columns
        self.transitions = Transitions(interface, record.get(MONITOR, {}).get("evidence_size", 0))
        self.inputs = {SIGNATURE: interface.inputs}
        if MONITOR in record:
            self.inputs[MONITOR] = self.transitions.inputs
        categories = set(columns.categories if columns else ())
        self.observes_categories = bool(columns and categories & set(columns.observation))
        self.chooses_categories = bool(columns and categories & set(columns.action))
        history = record.get("settings", {}).get("history")  # TensorFlow Serving passes none on.
        self._state_layout = _StateLayout.of(interface, history) if history else None

    def example(self, signature: str = SIGNATURE) -> Arrays:
        """One row of valid inputs."""
        rows = {}
        for leaf in self.inputs[signature]:
            values = [start for start, _ in leaf.categories] or leaf.input_dtype is np.bool_
            rows[leaf.name] = np.resize(
                leaf.input_dtype(values), (1, *[1] * leaf.is_ragged, *leaf.shape)
            )
        return rows

    def is_table(self, given: Any) -> bool:
        """Whether `given` holds the log's columns by name, and not the space's own arrays."""
        if self.columns is None or not hasattr(given, "keys"):
            return False
        names = {key for key in given.keys() if isinstance(key, str)}  # noqa: SIM118 (a Series)
        if all(leaf.path and leaf.path[0] in names for leaf in self.interface.observations.leaves):
            return False
        return bool(names) or self.observes_categories  # pandas numbers what has no names.

    def of_table(self, table: Any, signature: str = SIGNATURE) -> Arrays:
        """The inputs that a table's columns fill. The monitor also reads each `next_` column."""
        assert self.columns
        leaves = self.interface.observations.leaves
        inputs = self.columns.inputs(table, leaves)
        if signature == MONITOR:
            later = {x.removeprefix(NEXT): table[x] for x in table if x.startswith(NEXT)}
            try:
                inputs |= _as_next(self.columns.inputs(later, leaves))
            except BadValue as error:
                raise BadValue(f"among the columns that begin with {NEXT}, {error}") from None
            inputs |= self.columns.action_inputs(table, self.transitions.actions)
        return inputs

    def of_observation(self, observation: Any) -> Arrays:
        """A batch of one."""
        if self.columns and self.observes_categories and not hasattr(observation, "keys"):
            names = self.columns.observation
            if not isinstance(observation, Sequence | np.ndarray) or len(observation) != len(names):
                raise BadValue(f"a row must have the columns {', '.join(names)}")
            observation = dict(zip(names, observation, strict=True))
        if not self.is_table(observation):
            return self.interface.observations.inputs([observation])
        inputs = self.of_table(observation)
        if (rows := rows_in(inputs)) != 1:
            raise BadValue(f"this table has {rows} rows")
        return inputs

    def of_step(self, observation: Any, action: Any, next_observation: Any) -> Arrays:
        """The monitor's inputs for one step, apart from the evidence."""
        inputs = self.of_observation(observation) | _as_next(self.of_observation(next_observation))
        leaves = self.transitions.actions
        if self.columns and self.chooses_categories and not hasattr(action, "keys"):
            action = {self.columns.action[0]: action}
        if self.columns and hasattr(action, "keys") and self.columns.action[0] in action:
            return inputs | self.columns.action_inputs(action, leaves)
        return inputs | {x.name: x.cast(x.pick(action), x.input_dtype)[None] for x in leaves}

    def named(self, outputs: Arrays, by_column: bool) -> Arrays:
        """The policy's outputs with categories by name and, if wanted, each action's column."""
        if self.columns is None or not (by_column or self.chooses_categories):
            return outputs
        actions = self.interface.actions
        cells = self.columns.actions(actions, outputs)
        if not self.chooses_categories:
            return cells | outputs
        others = {name: x for name, x in outputs.items() if name not in output_names(actions)}
        if len(cells) > 1:
            return cells | others
        return (cells if by_column else {}) | {"action": cells[self.columns.action[0]]} | others

    def action(self, outputs: Arrays) -> Any:
        """Of the first row: for `env.step`, or with categories as the log would have it."""
        if self.columns is None or not self.chooses_categories:
            return from_outputs(self.interface.actions, outputs, 0)
        cells = self.columns.actions(self.interface.actions, outputs)
        row = {name: column[0].item() for name, column in cells.items()}
        return row if len(row) > 1 else row[self.columns.action[0]]

    def check_choices(self, inputs: Arrays) -> None:
        """Refuses sets that the graph would misread, and inputs that leave no action to take."""
        actions, mask = self.interface.actions, inputs.get(masks.MASK)
        present = {leaf.name: leaf.present(inputs) for leaf in self.interface.observations.sets}
        if isinstance(actions, RowActions):
            options = actions.options(present[actions.leaf.name])
            if mask is not None:
                options = options[:, : mask.shape[1]] & mask[:, : options.shape[1]]
            masks.refuse_nothing_to_pick(actions, options.any(axis=1))
        elif mask is not None:
            masks.refuse_dead_ends(actions, mask)

    def check_state(self, state: np.ndarray) -> None:
        """Refuses what no `next_state` holds, since the graph would misread it or fail."""
        if (layout := self._state_layout) is None:
            return
        choices, memory = state.take(layout.choices, 1), state[:, layout.memory_start :]
        is_known = choices == np.minimum(np.maximum(np.rint(choices), layout.low), layout.high)
        if not is_known.all():  # A step from before the episode's start holds zeros.
            is_known |= (choices == 0) & (state.take(layout.steps, 1) == 0)
        if not is_known.all() or (memory.size and np.abs(memory).max() > _LARGEST_MEMORY):
            raise BadValue(
                "state holds a value that this policy never gives. Send zeros at an episode's "
                "start, and then the last next_state"
            )


def check_outputs(outputs: Arrays) -> Arrays:
    for name, values in outputs.items():
        if values.dtype.kind == "f" and not np.isfinite(values).all():
            raise BadValue(f"the input is so large that the output {name} is not finite")
    return outputs


def rows_in(inputs: Arrays) -> int:
    return len(next(iter(inputs.values())))


def _as_next(inputs: Arrays) -> Arrays:
    return {NEXT + name: values for name, values in inputs.items()}
