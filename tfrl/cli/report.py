"""Writes curves and statistics over runs as one HTML page, with each task's PNG beside it.

python -m tfrl.report runs/ --output=report.html
"""

from pathlib import Path

from tfrl.cli.command import Command, Flags
from tfrl.common.errors import UsageError, import_extra
from tfrl.reporting.study import read_study


def run(given: Flags) -> None:
    if not given["folders"]:
        raise UsageError("Name the runs to report on, as in: python -m tfrl.report runs/")
    output = Path(given.get("output", "report.html")).expanduser()
    if output.suffix.lower() not in (".html", ".htm"):
        raise UsageError(f"--output needs a file name that ends in .html, not '{output}'.")
    study = read_study([Path(folder).expanduser() for folder in given["folders"]])
    for library in ("jinja2", "matplotlib"):
        import_extra(library, "A report", "report")
    from tfrl.reporting.page import write_report

    try:
        for path in write_report(study, output):
            print(f"Wrote {path}")
    except OSError as error:
        raise UsageError(f"Cannot write {output}: {error.strerror}.") from None


COMMAND = Command("report", __doc__, run, positional="folders")
COMMAND.flag("output", "The page to write.", "report.html")
