"""Follows a folder of numbered SavedModels, and keeps the newest sound ones loaded."""

import contextlib
import dataclasses
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tfrl.api.export_spec import ExportSpec, check_outputs
from tfrl.backend.devices import Device, open_device
from tfrl.common.arrays import Arrays
from tfrl.common.errors import UsageError
from tfrl.common.importing import WITHHELD
from tfrl.serving.limits import RowSize
from tfrl.spaces.actions import DiscreteActions
from tfrl.spaces.interface import Interface
from tfrl.spaces.leaves import BadValue
from tfrl.storage import atomic, exports

# The one before the newest stays, for a client that has just read its number.
_KEPT = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Version:
    number: int
    signatures: Mapping[str, Callable[[Arrays], Arrays]]
    spec: ExportSpec
    sizes: Mapping[str, RowSize]
    metadata: dict[str, Any]


class Versions:
    def __init__(self, path: Path, device: str) -> None:
        self._path, self._device = path, open_device(device)
        self.loaded: dict[int, Version] = {}  # Replaced whole, so readers need no lock.
        self._tried: dict[int, object] = {}  # How each version's files looked at the time.

    def refresh(self) -> Version | None:
        """Loads the highest sound version if it is new or rewritten, and returns it if so."""
        folders = self._folders()
        self._tried = {n: seen for n, seen in self._tried.items() if n in folders}
        for number in sorted(folders, reverse=True):
            seen = _fingerprint(folders[number])
            if self._tried.get(number) != seen:
                self._tried[number] = seen
                try:
                    version = _load(number, folders[number], self._device)
                    if self.loaded:
                        _check_same_spaces(version, self.loaded[max(self.loaded)])
                    return self._adopt(version)
                except UsageError as error:
                    warnings.warn(f"Version {number} is not served: {error}", stacklevel=1)
            if number in self.loaded:
                self._adopt(self.loaded[number])  # Higher ones may have been taken away.
                break
        return None

    def _adopt(self, newest: Version) -> Version:
        older = sorted(number for number in self.loaded if number < newest.number)
        kept = {number: self.loaded[number] for number in older[-(_KEPT - 1) :]}
        for dropped in self.loaded.keys() - kept.keys() - {newest.number}:
            self._tried.pop(dropped, None)  # A rollback may need it again.
        self.loaded = kept | {newest.number: newest}
        return newest

    def _folders(self) -> dict[int, Path]:
        if exports.is_saved_model(self._path):
            return {int(self._path.name) if self._path.name.isdecimal() else 1: self._path}
        with contextlib.suppress(OSError):
            return {int(p.name): p for p in atomic.numbered(exports.versions_folder(self._path))}
        return {}


def _fingerprint(folder: Path) -> object:
    with contextlib.suppress(OSError):  # Pruned while we looked.
        return sorted((p, p.stat().st_mtime_ns, p.stat().st_size) for p in folder.rglob("*"))
    return []


def _load(number: int, folder: Path, device: Device) -> Version:
    from tfrl.backend.saved_models import load, signature_defs

    record = exports.read_record(folder)
    exports.warn_unless_worth_using(record, folder)
    signatures, sizes = load(folder, device), {}
    try:
        spec = ExportSpec(record)
        for name in spec.inputs:
            # The first call is slow, and no request should be the one to find a fault.
            inputs = spec.example(name)
            sides = inputs, check_outputs(signatures[name](inputs))
            sizes[name] = RowSize(*(sum(x.size for x in side.values()) for side in sides))
        metadata = {"signature_def": {"signature_def": signature_defs(folder)}}
        metadata["tfrl"] = record | {"env": record["env"] and _for_strangers(record["env"])}
    except BadValue:
        raise UsageError(f"{folder} answers a trial prediction with NaN or infinity.") from None
    except Exception as error:
        raise UsageError(f"{folder} fails a trial prediction: {error!r:.200}") from None
    return Version(number, signatures, spec, sizes, metadata)


def _for_strangers(env: dict[str, Any]) -> dict[str, Any]:
    """An argument that is no number or switch may be a password, or the user's data."""

    def public(arguments: dict[str, Any]) -> dict[str, Any]:
        return {
            k: x if isinstance(x, float | int | None) else WITHHELD for k, x in arguments.items()
        }

    wrappers = [
        one if isinstance(one, str) else {name: public(x) for name, x in one.items()}
        for one in env.get("wrappers", ())
    ]
    return env | {"kwargs": public(env["kwargs"]), "wrappers": wrappers}


def _check_same_spaces(new: Version, served: Version) -> None:
    """Clients are written for the spaces in service, and would fail or act wrongly in others."""
    old = _spaces(served.spec.interface)
    for name, space in _spaces(new.spec.interface).items():
        if space != old[name]:
            raise UsageError(
                f"its {name} is {space}, but that of version {served.number} is {old[name]}. "
                "Restart the server to change spaces."
            )


def _spaces(interface: Interface) -> dict[str, object]:
    actions, columns = interface.actions, interface.columns
    return {
        "observation space": interface.observations.space,
        "action space": actions.space,
        "action subset": actions.table.tolist() if isinstance(actions, DiscreteActions) else None,
        "table": columns and (columns.observation, columns.action, columns.categories),
        "list of inputs": [(leaf.name, leaf.shape) for leaf in interface.inputs],
    }
