"""A command: absl flags of its own, grouped help, and errors as one message and a status."""

import contextlib
import os
import re
import shutil
import sys
import textwrap
import traceback
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from absl import flags

from tfrl.backend import hosting
from tfrl.common import terminal
from tfrl.common.errors import RunError, UsageError, suggestion
from tfrl.config.foreign_names import our_name_for
from tfrl.config.values import parse_switch

Flags = dict[str, Any]  # Only those that were given; a switch is a bool, and the rest is text.
_HELP = {"-h", "--help", "--helpfull", "--helpshort"}


class Command:
    def __init__(
        self, name: str, about: str, run: Callable[[Flags], int | None], positional: str = ""
    ) -> None:
        """`run` gets the given flags, and other arguments as a list under `positional`."""
        self._name, self._about, self._run, self._positional = name, about, run, positional
        self._flags = flags.FlagValues()
        self._flags.set_gnu_getopt()
        self._help: list[tuple[str, str]] = []
        self._brief_help: list[tuple[str, str]] | None = None
        self._help_for: Callable[[Flags], list[tuple[str, str]] | None] = lambda given: None

    def heading(self, text: str) -> None:
        self._help.append((text, ""))

    def flag(self, name: str, help: str, shown: str = "VALUE") -> None:
        flags.DEFINE_string(name, None, help, self._flags)
        self._help.append((f"--{name}={shown}", help))

    def switch(self, name: str, help: str) -> None:
        """Takes --name, --noname, and --name=false in any spelling that a config file takes."""
        flag: Any = flags.Flag(flags.ArgumentParser(), None, name, None, help, boolean=True)
        flags.DEFINE_flag(flag, self._flags)
        self._help.append((f"--[no]{name}", help))

    def end_brief_help(
        self,
        extra: list[tuple[str, str]],
        help_for: Callable[[Flags], list[tuple[str, str]] | None],
    ) -> None:
        """Later flags show only in --helpfull. `help_for` may give other entries for some flags."""
        self._brief_help, self._help_for = [*self._help, *extra], help_for

    def main(self, arguments: Sequence[str] | None = None) -> NoReturn:
        arguments = sys.argv[1:] if arguments is None else arguments
        try:
            if _HELP & set(arguments):
                text = self._help_text(self._entries(arguments))
                with contextlib.suppress(BrokenPipeError):  # As in `--help | head`.
                    os.write(sys.stdout.fileno(), f"{text}\n".encode())
                sys.exit(0)
            hosting.take_over_the_process()
            status = self._run(self._parse(arguments)) or 0
        except (UsageError, RunError) as error:
            status = 2 if isinstance(error, UsageError) else 1
            if status == 1 and error.__cause__:  # The user's own code raised it.
                traceback.print_exception(error.__cause__)
            terminal.say(f"error: {error}")
        except KeyboardInterrupt:
            status = 130
        sys.exit(status)

    def _parse(self, arguments: Sequence[str]) -> Flags:
        self._flags.unparse_flags()
        try:
            expanded = self._flags.read_flags_from_files(list(arguments))
            rest = self._flags([self._name, *map(_normal_flag, expanded)])[1:]
        except flags.UnrecognizedFlagError as error:
            hint = our_name_for(error.flagname, set(self._flags), "--") or suggestion(
                f"--{error.flagname}", (f"--{name}" for name in self._flags)
            )
            raise UsageError(f"Unknown flag --{error.flagname}.{hint or ' See --help.'}") from None
        except (flags.Error, UnicodeError) as error:
            raise UsageError(f"{error}. See --help.") from None
        if rest and not self._positional:
            raise UsageError(f"Unexpected argument '{rest[0]}'. Write each flag as --name=value.")
        given = {name: self._flags[name] for name in self._flags if self._flags[name].present}
        values = {
            name: parse_switch(name, flag.value) if flag.boolean else flag.value
            for name, flag in given.items()
        }
        return values | ({self._positional: rest} if self._positional else {})

    def _entries(self, arguments: Sequence[str]) -> list[tuple[str, str]]:
        if self._brief_help is None or "--helpfull" in arguments:
            return [*self._help, ("", ""), ("--flagfile=FILE", "Read flags from a file.")]
        given: Flags = {}
        with contextlib.suppress(UsageError):  # Whoever asks for help may well have mistyped.
            given = self._parse([one for one in arguments if one not in _HELP])
        return self._help_for(given) or self._brief_help

    def _help_text(self, entries: list[tuple[str, str]]) -> str:
        width = min(shutil.get_terminal_size().columns, 110)
        usage = f"Usage: tfrl {self._name} [flags] {self._positional.upper()}".strip()
        lines = [usage, "", self._about.strip(), ""]
        column = min(38, max(len(name) for name, help in entries if help) + 3)
        for name, help in entries:
            if help:
                first = f"  {name}".ljust(column) + " "
                lines += textwrap.wrap(
                    help, width, initial_indent=first, subsequent_indent=" " * (column + 1)
                )
            else:
                lines += ["", f"{name}:"] if name else [""]
        return "\n".join(lines)


def required(given: Flags, name: str, example: str) -> str:
    if not given.get(name):
        raise UsageError(f"--{name} is needed, as in --{name}={example}.")
    return given[name]


def _normal_flag(argument: str) -> str:
    """--Batch-Size means --batch_size."""
    return re.sub(r"^--([\w-]+)", lambda m: "--" + m[1].lower().replace("-", "_"), argument)
