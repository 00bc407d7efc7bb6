"""Limits on the mean, over episodes, of an expression as in `info_keys`. They are only parsed."""

import math
import re
from collections.abc import Iterable
from typing import Any, NamedTuple

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.values import split_list
from tfrl.envs.steps import InfoKey

_FORM = re.compile(r"([^<>=≤≥]+?)\s*(<=?|>=?|≤|≥)\s*([^<>=≤≥]+?)\s*(%?)")
_FOLDS = ("sum", "mean", "max", "any")
_EXAMPLES = "'sum(lost) <= 25', 'mean(served) >= 0.95' or 'any(tripped) <= 0.01'"


class Constraint(NamedTuple):
    expression: str  # The name of its channel.
    sign: int  # 1 for an upper limit, and -1 for a lower one.
    limit: float

    @classmethod
    def of(cls, text: str) -> "Constraint":
        def refusal(cause: str) -> UsageError:
            return UsageError(f"constraints: cannot read {text[:80]!r}. {cause}")

        if not (match := _FORM.fullmatch(text.strip())):
            raise refusal(f"Write an expression, <= or >=, and a number, as in {_EXAMPLES}.")
        key, fold = InfoKey.of(match[1])
        if "(" in key or ")" in key:
            hint = suggestion(key.partition("(")[0], _FOLDS) if fold == "last" else ""
            forms = ", ".join(f"{name}(key)" for name in _FOLDS)
            raise refusal(f"An expression is a key of info, or one of {forms}.{hint}")
        try:
            limit = float(match[3].replace("\N{MINUS SIGN}", "-")) / (100 if match[4] else 1)
        except ValueError:
            limit = math.nan
        if not math.isfinite(limit):
            raise refusal(f"The limit must be one number, on the right, as in {_EXAMPLES}.")
        if fold == "any" and not 0 <= limit <= 1:
            raise refusal("The mean of any() is a share of episodes: give 0 to 1, or a percentage.")
        key = key.strip("'\"")
        expression = key if fold == "last" else f"{fold}({key})"
        return cls(expression, 1 if match[2][0] in "<≤" else -1, limit)

    def __str__(self) -> str:
        return f"{self.expression} {'<=' if self.sign > 0 else '>='} {self.limit:.12g}"

    @property
    def fold(self) -> str:
        return InfoKey.of(self.expression).fold

    def excess(self, value: Any) -> Any:
        """How far beyond the limit a value lies. It is negative within it."""
        return self.sign * (value - self.limit)


def constraints_of(texts: Iterable[str]) -> list[Constraint]:
    return list(map(Constraint.of, texts))


def constraint_texts(given: Any) -> tuple[str, ...]:
    """As `config.yaml` records them, from a list or from text with commas."""
    items = split_list(given) if not isinstance(given, str) else re.split("[,;]", given)
    texts = (str(item).strip().strip("[]").strip().strip("'\"") for item in items)
    return tuple(dict.fromkeys(str(Constraint.of(text)) for text in texts if text))
