"""What `Policy.explain` returns, as text, as a picture and as a file."""

import dataclasses
import hashlib
import html
import importlib.util
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tfrl.common.errors import RunError, import_extra
from tfrl.evaluation.compliance import Standing
from tfrl.evaluation.statistics import Interval
from tfrl.evaluation.verdict import number, standing, with_interval
from tfrl.storage import atomic

if TYPE_CHECKING:
    from tfrl.api.display import ShownFigure

_MOST_INPUTS_SHOWN = 20


@dataclasses.dataclass(frozen=True)
class Explanation:
    """A notebook shows its figures, its picture and its tree."""

    importance: dict[str, float]  # The return that is lost without each input, largest first.
    mean_return: float
    tree_mean_return: float  # In the same episodes.
    tree_loss_interval: Interval | None  # Of how much less the tree earns.
    tree_constraints: list[dict[str, Any]]  # As in a summary.
    episodes: int
    source: str = dataclasses.field(repr=False)  # Python, which defines `rule`.
    action_map: dict[str, Any] = dataclasses.field(repr=False)

    def __str__(self) -> str:
        shown = list(self.importance.items())[:_MOST_INPUTS_SHOWN]
        width = max(len(name) for name, _ in shown)
        loss = with_interval(self.mean_return - self.tree_mean_return, self.tree_loss_interval)
        limits = map(Standing.from_record, self.tree_constraints)
        return "\n".join(
            [
                "The return that is lost without each input:",
                *(f"  {name:{width}}  {number(lost)}" for name, lost in shown),
                *[f"  and {len(self.importance) - len(shown)} more"]
                * (len(self.importance) > len(shown)),
                f"In {self.episodes:,} episodes the policy earns {number(self.mean_return)}, and "
                f"the tree {number(self.tree_mean_return)}. The tree loses {loss}.",
                *(f"For the tree, {one.constraint} is {standing(one)}." for one in limits),
            ]
        )

    def plot(self) -> "ShownFigure":
        """The action over the two inputs that matter most, as a Matplotlib figure."""
        import_extra("matplotlib", "A plot", "report")
        from tfrl.api.display import action_map

        return action_map(**self.action_map)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the tree as a Python file. It replaces only such a file that nobody has edited."""
        file, text = Path(path).expanduser(), self.source.encode()
        check_rule_file(file)
        try:
            atomic.write_file(file, text + _seal(text), _OWN_RULE)
        except OSError as error:
            raise RunError(f"Cannot write {file}: {error.strerror}.") from None

    def _repr_html_(self) -> str:
        picture = ""
        if importlib.util.find_spec("matplotlib"):
            from tfrl.api.display import as_image

            picture = as_image(self.plot(), "The action over the inputs that matter most")
        return f"<pre>{html.escape(str(self))}</pre>{picture}<pre>{html.escape(self.source)}</pre>"


def check_rule_file(path: Path) -> None:
    atomic.refuse_unless_own(path, _OWN_RULE, "a rule as tfrl wrote it")


def _seal(source: bytes) -> bytes:
    return _SEAL + hashlib.sha256(source).hexdigest()[:8].encode() + b"\n"


_SEAL = b"\n\n# Written by tfrl explain, which replaces this file only while it is unedited: "
_OWN_RULE = atomic.file_if(lambda text: (head := text.partition(_SEAL)[0]) + _seal(head) == text)
