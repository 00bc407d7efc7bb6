"""Fits a small tree to a policy's actions, and writes it as a Python function."""

import keyword
import math
import re
import unicodedata
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.spaces.actions import options_of
from tfrl.spaces.interface import Interface
from tfrl.spaces.structure import assemble, parts

_TAKEN = ("np", "observation", "mask", "rule", "allowed", "min", "max", "round")
_MOST_TO_SINGLE_OUT, _WISHES = 32, 5
_WORTH_A_SLOPE = 0.2  # The share of a leaf's squared error that an input must remove.
_ALLOWED = '''def allowed(mask, *wishes):
    """The first of these options that the mask allows, or else any that it does."""
    return next(option for option in (*wishes, *range(len(mask))) if mask[option])'''


class Input(NamedTuple):
    """One number of an observation."""

    name: str  # The user's.
    leaf: str
    entry: int
    variable: str
    reading: str  # The code that takes it from the observation.
    is_category: bool


class Output(NamedTuple):
    """One number of an action, in the environment's units."""

    name: str
    low: float
    high: float
    is_whole: bool
    mask_start: int | None  # For a choice: where its options begin in a mask.


class Style(NamedTuple):
    """How a tree is grown."""

    is_ordered: bool = False  # Neighbouring options count as alike.
    slopes: int = 0  # The inputs on which an amount may depend within a leaf.


def inputs_of(interface: Interface, names: Sequence[str] = ()) -> list[Input]:
    entries = [(x, entry) for x in interface.observations.leaves for entry in range(x.size)]
    if not names and interface.columns:
        names = interface.columns.in_leaf_order
    elif names and len(set(names)) != len(entries):
        raise UsageError(f"names must be {len(entries)} different names, one for each input.")
    inputs: list[Input] = []
    for index, (leaf, entry) in enumerate(entries):
        name = (".".join(map(str, leaf.path)) or "observation") + f"[{entry}]" * (leaf.size > 1)
        name = names[index] if len(names) == len(entries) else name
        part = "observation" + "".join(f"[{key!r}]" for key in leaf.path)
        reading = f"np.ravel({part})[{entry}]" if leaf.shape else part
        variable = _variable(name, [*_TAKEN, *(one.variable for one in inputs)])
        inputs.append(Input(name, leaf.name, entry, variable, reading, bool(leaf.categories)))
    return inputs


def outputs_of(interface: Interface) -> list[Output]:
    outputs, mask_start = [], 0
    leaves = getattr(interface.actions, "leaves", {(): interface.actions})
    for path, space in parts(interface.actions.space):
        size = math.prod(space.shape or ())
        for entry in range(size):
            name = (".".join(map(str, path)) or "action") + f"[{entry}]" * (size > 1)
            if (leaf := leaves[path]).amounts:
                outputs.append(
                    Output(name, leaf.low[entry], leaf.high[entry], leaf.is_rounded, None)
                )
            else:
                first, count = (int(x[entry]) for x in options_of(space))
                outputs.append(Output(name, first, first + count - 1, True, mask_start))
                mask_start += count
    return outputs


def as_table(inputs: Sequence[Input], observations: Arrays) -> np.ndarray:
    """`[rows, inputs]`."""
    flat = {name: values.reshape(len(values), -1) for name, values in observations.items()}
    return np.stack([flat[one.leaf][:, one.entry] for one in inputs], axis=1, dtype=np.float64)


class Trees:
    def __init__(self, interface: Interface, inputs: Sequence[Input], leaves: int) -> None:
        self._interface, self._inputs, self._leaves = interface, inputs, leaves
        self._outputs = outputs_of(interface)

    @property
    def styles(self) -> list[Style]:
        """Those that make a difference here, the plainest first."""
        has_order = any(x.mask_start is not None and x.high - x.low > 1 for x in self._outputs)
        has_amounts = bool(self._interface.actions.amounts)
        return [Style(), *[Style(True)] * has_order, *[Style(has_order, 2)] * has_amounts]

    def source(
        self, seen: np.ndarray, actions: np.ndarray, weights: np.ndarray, style: Style
    ) -> str:
        """For rows of inputs and of outputs. Users' names enter it only as identifiers or keys."""
        from sklearn.tree import DecisionTreeRegressor

        tests: list[tuple[int, float | None]] = [(i, None) for i in range(len(self._inputs))]
        for index in (i for i, one in enumerate(self._inputs) if one.is_category):
            if 2 < len(values := np.unique(seen[:, index])) <= _MOST_TO_SINGLE_OUT:
                tests += [(index, value) for value in values]
        features = np.stack([seen[:, i] if x is None else seen[:, i] == x for i, x in tests], 1)
        fitted = DecisionTreeRegressor(max_leaf_nodes=max(2, self._leaves), random_state=0)
        tree = fitted.fit(features, self._targets(actions, style), weights).tree_
        used: set[int] = set()

        def lines(node: int, rows: np.ndarray) -> list[str]:
            if tree.children_left[node] < 0 or self._leaves == 1:
                action = self._action(seen[rows], actions[rows], weights[rows], style, used)
                return [f"return {action}"]
            (index, value), threshold = tests[tree.feature[node]], tree.threshold[node]
            is_low = np.float32(features[rows, tree.feature[node]]) <= threshold
            first = lines(tree.children_left[node], rows[is_low])
            second = lines(tree.children_right[node], rows[~is_low])
            if first == second:
                return first
            used.add(index)
            column = seen[:, index]
            test = f"<= {_text(threshold, column.std() / 30)}"
            if value is not None:
                test, first, second = f"== {value:.0f}", second, first
            elif not (column % 1).any():
                test = f"<= {math.floor(threshold)}"
            return [f"if {self._inputs[index].variable} {test}:", *_indented(first), *second]

        body = lines(0, np.arange(len(seen)))
        readings = [f"{x.variable} = {x.reading}" for i, x in enumerate(self._inputs) if i in used]
        is_masked = self._interface.is_masked
        rule = [f"def rule(observation{', mask' * is_masked}):", *_indented([*readings, *body])]
        blocks = ["import numpy as np", "\n".join(rule), *[_ALLOWED] * is_masked]
        return "\n\n\n".join(blocks) + "\n"

    def _targets(self, actions: np.ndarray, style: Style) -> np.ndarray:
        """On one-hot choices, squared error splits as the Gini index does."""
        pieces = []
        for output, x in zip(self._outputs, actions.T, strict=True):
            is_a_number = output.mask_start is None or style.is_ordered
            pieces.append(
                x[:, None] / (x.std() or 1) if is_a_number else x[:, None] == np.unique(x)
            )
        return np.concatenate(pieces, axis=1, dtype=np.float64)

    def _action(
        self, seen: np.ndarray, taken: np.ndarray, weights: np.ndarray, style: Style, used: set[int]
    ) -> str:
        cells = iter(
            _Code(self._amount(output, seen, x, weights, style, used))
            if output.mask_start is None
            else _Code(self._choice(output, x, weights, style))
            for output, x in zip(self._outputs, taken.T, strict=True)
        )
        pieces: dict[Any, _Code] = {}
        for path, space in parts(self._interface.actions.space):
            shape, dtype = space.shape or (), np.dtype(space.dtype).name
            nested = np.array([next(cells) for _ in range(math.prod(shape))], object).reshape(shape)
            pieces[path] = _Code(f"np.{dtype}({nested.tolist()})" if shape else nested.item())
        return repr(assemble(self._interface.actions.space, pieces))

    def _choice(self, output: Output, taken: np.ndarray, weights: np.ndarray, style: Style) -> str:
        first, start = int(output.low), output.mask_start or 0
        votes = np.bincount(taken.astype(int) - first, weights)
        wishes = np.argsort(-votes, kind="stable")[: min(_WISHES, np.count_nonzero(votes))].tolist()
        if style.is_ordered:
            usual = round(np.average(taken, weights=weights)) - first
            wishes = [usual, *sorted(set(wishes) - {usual}, key=lambda x: abs(x - usual))]
        if not self._interface.is_masked:
            return str(first + wishes[0])
        end = start + int(output.high) - first + 1
        mask = (
            "mask" if end - start == self._interface.actions.mask_width else f"mask[{start}:{end}]"
        )
        return f"{first} + " * bool(first) + f"allowed({mask}, {', '.join(map(str, wishes))})"

    def _amount(
        self,
        output: Output,
        seen: np.ndarray,
        taken: np.ndarray,
        weights: np.ndarray,
        style: Style,
        used: set[int],
    ) -> str:
        step = 1 if output.is_whole else max(np.abs(taken).max(), 1e-30) / 300
        step = min(step, (output.high - output.low) / 300 or step)
        numbers = [i for i, one in enumerate(self._inputs) if not one.is_category]
        slopes = _slopes(seen, taken, weights, numbers, style.slopes, step)
        terms, rest = "", taken
        for index, slope in slopes.items():
            centre = float(_text(np.average(seen[:, index], weights=weights), seen[:, index].std()))
            slope, name = float(f"{slope:.3g}"), self._inputs[index].variable
            offset = f"({name} {'+-'[centre > 0]} {abs(centre):.10g})" if centre else name
            terms += f" {'-+'[slope > 0]} {abs(slope):g} * {offset}"
            rest = rest - slope * (seen[:, index] - centre)
            used.add(index)
        level, bounds = np.average(rest, weights=weights), (output.low, output.high)
        if not terms:
            return _text(level, 1 if output.is_whole else step, *bounds)
        low, high = (_text(x, 1 if output.is_whole else step / 1e4, *bounds) for x in bounds)
        amount = f"min(max({_text(level, step)}{terms}, {low}), {high})"
        return f"round({amount})" if output.is_whole else amount


class _Code:
    """Shows as itself within a list, a tuple or a dict."""

    def __init__(self, text: object) -> None:
        self._text = str(text)

    def __repr__(self) -> str:
        return self._text


def _slopes(
    seen: np.ndarray,
    taken: np.ndarray,
    weights: np.ndarray,
    among: Sequence[int],
    most: int,
    step: float,
) -> dict[int, float]:
    """Of a line through the inputs that explain most, which are added one at a time."""
    root = np.sqrt(weights / weights.sum())
    columns = (seen - np.average(seen, 0, weights)) * root[:, None]
    target = (taken - np.average(taken, weights=weights)) * root

    def fit(indices: list[int]) -> tuple[float, dict[int, float]]:
        line = np.linalg.lstsq(columns[:, indices], target)[0]
        error = np.linalg.norm(target - columns[:, indices] @ line)
        return float(error), dict(zip(indices, line.tolist(), strict=True))

    error, slopes = float(np.linalg.norm(target)), dict[int, float]()
    while len(slopes) < min(most, len(among), len(taken) // 10) and error > 3 * step:
        less, more = min((fit([*slopes, i]) for i in among if i not in slopes), key=lambda x: x[0])
        if less**2 > (1 - _WORTH_A_SLOPE) * error**2:
            break
        error, slopes = less, more
    return slopes


def _text(value: float, step: float, low: float = -math.inf, high: float = math.inf) -> str:
    """With no more digits than `step` calls for, and within the bounds."""
    rounded = round(float(value), -math.floor(math.log10(step))) if step > 0 else float(value)
    return repr(float(min(max(rounded, low), high)) + 0.0).removesuffix(".0")


def _indented(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _variable(name: str, taken: Sequence[str]) -> str:
    letters = unicodedata.normalize("NFKC", name)[:60]  # As Python reads an identifier.
    word = "".join(x if f"a{x}".isidentifier() and x.isprintable() else "_" for x in letters)
    word = re.sub("_+", "_", word).strip("_")
    word = word if word.isidentifier() else f"input_{word}"
    while word in taken or keyword.iskeyword(word):
        word += "_"
    return word
