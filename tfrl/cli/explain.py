"""Shows which inputs a policy needs, and writes a small tree that acts like it as Python.

python -m tfrl.explain --model=runs/my-run --output=rule.py
"""

import contextlib
import dataclasses
import json
import sys
from pathlib import Path

from tfrl.api.explanation import check_rule_file
from tfrl.api.policy import load
from tfrl.cli.command import Command, Flags, required
from tfrl.common.errors import RunError, UsageError, import_extra
from tfrl.common.terminal import say
from tfrl.storage import atomic
from tfrl.storage.folder import RunFolder
from tfrl.training.config import SCHEMA

_SOFTWARE = "tfrl explain"
_OWN_PICTURE = atomic.file_if(lambda png: f"Software\0{_SOFTWARE}".encode() in png[:300])


def run(given: Flags) -> None:
    model = Path(required(given, "model", "runs/my-run")).expanduser()
    output, picture = (
        Path(given[x]).expanduser() if x in given else None for x in ("output", "picture")
    )
    for flag, path, suffix in (("output", output, ".py"), ("picture", picture, ".png")):
        if path and path.suffix.lower() != suffix:
            raise UsageError(f"--{flag} needs a file name that ends in {suffix}, not '{path}'.")
    if output:
        check_rule_file(output)
    if picture:
        import_extra("matplotlib", "--picture", "report")
        atomic.refuse_unless_own(picture, _OWN_PICTURE, "a picture from tfrl explain")
    options: Flags = {x: given[x] for x in ("leaves", "names", "episodes", "seed") if x in given}
    options["env_kwargs"] = SCHEMA.parse("env_kwargs", given.get("env_kwargs"))
    with contextlib.redirect_stdout(sys.stderr):  # What an environment prints is no result.
        explanation = load(model).explain(given.get("env"), **options)
    fields = dataclasses.asdict(explanation)
    print(json.dumps(fields) if given.get("json") else explanation)
    if output:
        explanation.save(output)
        say(f"Wrote the tree to {output}")
    elif not given.get("json"):
        print(f"\n{explanation.source}")
    try:
        if picture:
            atomic.write_file(picture, explanation.plot().png(_SOFTWARE), _OWN_PICTURE)
    except OSError as error:
        raise RunError(f"Cannot write {picture}: {error.strerror}.") from None
    if (folder := RunFolder(model)).holds_a_run() and not given.keys() & {"env", "env_kwargs"}:
        folder.write_explanation(fields)


COMMAND = Command("explain", __doc__, run)
COMMAND.flag("model", "A run or an export. A run keeps the explanation, for its report.", "PATH")
COMMAND.flag("output", "The Python file for the tree. Default: print it.", "FILE")
COMMAND.flag("picture", "Draw the action over the two main inputs in a .png file.", "FILE")
COMMAND.flag("leaves", "The most that the tree may have.", "16")
COMMAND.flag("names", "One for each input. Default: the keys or columns that it has.", "LIST")
COMMAND.flag("env", "Default: the environment that the run evaluated in.", "NAME")
COMMAND.flag("env_kwargs", "Arguments for it, over the recorded ones.", "MAPPING")
COMMAND.flag(
    "episodes", "Behind each score. Default: 15,000 steps' worth, from 10 to 1,000.", "COUNT"
)
COMMAND.flag("seed", "Fixes the episodes.", "0")
COMMAND.switch("json", "Print one JSON object.")
