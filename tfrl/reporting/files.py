"""Writes a report's page and pictures, replacing only an earlier report's."""

import os
import re
from pathlib import Path

from tfrl.reporting.curves import SOFTWARE
from tfrl.reporting.page import TITLE
from tfrl.storage import atomic, migrations

_OWN_PAGE = atomic.file_if(lambda content: TITLE.encode() in content[:300])


def write_report(output: Path, page: str, figures: dict[str, bytes]) -> list[Path]:
    atomic.refuse_unless_own(output, _OWN_PAGE, "a tfrl report")
    mark = f"Software\0{SOFTWARE}".encode()
    own_picture = atomic.file_if(
        lambda png: mark in png[:300] or migrations.is_unmarked_picture(png, output)
    )
    pictures: list[Path] = []
    for task, png in figures.items():
        name = output.stem + "-" + re.sub(r"[^\w-]+", "_", task).strip("_")[:80]
        path = output.with_name(f"{name}.png")
        while path in pictures or (os.path.lexists(path) and not own_picture(path)):
            path = path.with_stem(f"{path.stem}_")
        atomic.write_file(path, png, own_picture)
        pictures.append(path)
    atomic.write_file(output, page.encode(), _OWN_PAGE)
    return [output, *pictures]
