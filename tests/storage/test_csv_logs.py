"""CSV logs that a person has opened and saved again."""

import csv
import math
import re
from pathlib import Path

import pytest
from helpers import tiny_fit, without_wall_time

import tfrl
from tfrl import UsageError
from tfrl.common import arrays
from tfrl.storage.csv_logs import Table, check_table, read_table

LOG, COPY = Path("episodes.csv"), Path("episodes-edited-1.csv")
NAMES = ("step", "return", "length", "wall_seconds")
HEADER = "step,return,length,wall_seconds"
LINES = ["900,1234.5,9,0.5", "2000,7.25,11,1.125", "2000,-3.0,12,1.5", "3000,2.0,10,12.75"]
CLEAN = "\n".join([HEADER, *LINES, ""])
ROWS = [dict(zip(NAMES, map(float, line.split(",")), strict=True)) for line in LINES]
GERMAN = CLEAN.replace(",", ";").replace(".", ",")


def save(content):
    LOG.write_bytes(content if isinstance(content, bytes) else content.encode())


def each_line(change, header=None):
    return "\n".join([header or change(HEADER), *map(change, LINES), ""])


def with_notes(*notes):
    return "".join(f"{a},{b}\n" for a, b in zip([HEADER, *LINES], ["note", *notes], strict=True))


def resume(*checkpoint, rows=(), info_keys=()):
    table = Table(LOG, info_keys, *checkpoint)
    for row in rows:
        table.append(arrays.stack([row]))
    table.close()
    return table.rows


EDITS = {
    "sorted": "\n".join([HEADER, *sorted(LINES, key=lambda x: float(x.split(",")[1])), ""]),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": GERMAN,
    "quoted decimal commas": re.sub(r"[^;\n]+", r'"\g<0>"', GERMAN).replace(";", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "mark": CLEAN.encode("utf-8-sig"),
    "utf-16": CLEAN.replace(",", "\t").replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": CLEAN.encode("utf-16-le"),
    "crlf": CLEAN.replace("\n", "\r\n"),
    "cr": CLEAN.replace("\n", "\r"),
    "quoted": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "reordered": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "padded": each_line(lambda line: line.replace(",", " , ") + ",,"),
    "empty rows": CLEAN.replace("\n", "\n\n,,,\n"),
    "header": each_line(str, " Step,RETURN ,Length,Wall Seconds"),
    "title": f"Run 7, by step\n\n{CLEAN}",
    "several titles": f"run,7\nagent,dqn\nseed,1\n\n{CLEAN}",
    "sep line": f"sep=;\n{GERMAN}",
    "no last newline": CLEAN.rstrip(),
    "no last newline, semicolons": GERMAN.rstrip(),
    "thousands commas": re.sub(r"(\d)(000|234\.5)", r'"\1,\2"', CLEAN),
    "thousands points": re.sub(r"(\d)(000|234)", r"\1.\2", GERMAN),
    "thousands spaces": re.sub(r"(\d)(000|234)", "\\1\u202f\\2", GERMAN),
    "number formats": CLEAN.replace("3000", "3.00E+03").replace("-3.0", "\u22123"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_a_log_saved_again_reads_and_resumes_as_the_clean_one(edit, recwarn):
    save(EDITS[edit])
    before = LOG.read_bytes()
    assert read_table(LOG) == ROWS
    assert type(read_table(LOG)[-1]["step"]) is int
    assert resume(2, rows=ROWS[2:]) == 4
    assert read_table(LOG) == ROWS
    assert LOG.read_text().startswith(HEADER + "\n")
    assert COPY.read_bytes() == before if recwarn else not COPY.exists()


def test_added_columns_give_numbers_or_nothing():
    save(each_line(lambda line: f'x,{line},"a, b\nc",2.5', f",{HEADER},note,profit"))
    assert read_table(LOG) == [row | {"profit": 2.5} for row in ROWS]


@pytest.mark.parametrize("cut", ["4", "4000,", "4000,1.0,1", "4000,1.0,10,", "4000,1.0,10,13."])
@pytest.mark.parametrize("zeros", ["", "\0" * 99])
def test_a_last_line_that_was_cut_short_is_left_out(cut, zeros):
    save(CLEAN + cut + zeros)
    assert read_table(LOG) == ROWS
    resume(4)
    assert LOG.read_text() == CLEAN


def test_a_last_time_that_lost_digits_is_not_taken_for_a_whole_one():
    save(CLEAN + "4000,1.0,10,1")
    assert read_table(LOG) == ROWS
    save(CLEAN + "4000,1,10,13")
    assert read_table(LOG)[-1]["wall_seconds"] == 13


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (CLEAN.replace("7.25", "#VALUE!"), ", row 3, column 'return': '#VALUE!' is not a number"),
        (GERMAN.replace("-3,0", "-3.0"), ", row 4, column 'return': '-3.0' is not"),
        (CLEAN.replace("900", "900.5"), ", row 2, column 'step': '900.5' is not a whole"),
        (CLEAN.replace("7.25", "7,25"), ", row 3: there are more cells than the 4 names"),
        (CLEAN.replace("7.25,", ""), ", row 3, .*Give each name one cell"),
        (GERMAN.replace("7,25;", "")[:-1], ", row 3, .*Give each name one cell"),
        (CLEAN.replace("7.25", '"7.25'), ", row 3: .*Check the quotes"),
        (CLEAN.replace("return", "score"), ": the header has no column return"),
        ("\n".join(LINES), ", row 1: the header is missing"),
        (each_line(lambda x: f"{x},1", f"{HEADER},return"), ": two columns are named"),
        (
            GERMAN.split()[0] + "\n5;1.234;5;2\n",
            ", row 2, column 'return': the mark in '1.234' could be",
        ),
    ],
)
def test_what_cannot_be_read_is_named_and_left_alone(content, message):
    save(content)
    for use in (lambda: read_table(LOG), lambda: resume(3), lambda: check_table(LOG, (), 3)):
        with pytest.raises(UsageError, match=f"episodes.csv{message}.*move the file away"):
            use()
    assert (LOG.read_text(), list(Path().iterdir())) == (content, [LOG])


def test_a_lost_column_that_reports_can_do_without_earns_a_warning():
    save("step,return,wall_seconds\n5,1.0,0.1\n")
    with pytest.warns(UserWarning, match="lost its column length"):
        assert math.isnan(read_table(LOG)[0]["length"])


@pytest.mark.parametrize(("content", "cause"), [("", "emptied"), (None, "removed")])
def test_an_emptied_or_removed_log_is_named_and_stops_nothing(content, cause):
    Path("evaluations.csv").touch()
    if content is not None:
        save(content)
    with pytest.warns(UserWarning, match=f"has been {cause}"):
        assert read_table(LOG) == []
    with pytest.warns(UserWarning, match="has 0 of the 3 rows"):
        assert resume(3, rows=ROWS[3:]) == 1
    assert read_table(LOG) == ROWS[3:]


def test_an_untouched_log_keeps_its_bytes():
    keys = ("Return", "=cmd", "'q", "a;b", "größe")
    rows = [row | {"Return": 1, "=cmd": -math.inf, "'q": 1e-30} for row in ROWS]
    rows[0]["return"] = math.nan
    resume(rows=rows, info_keys=keys)
    unbroken = LOG.read_bytes()
    for count in range(5):
        resume(count, rows=rows[count:], info_keys=keys)
        assert (LOG.read_bytes(), list(Path().iterdir())) == (unbroken, [LOG])
    assert tuple(read_table(LOG)[0]) == NAMES + keys


def test_a_log_that_gains_a_column_is_not_taken_for_an_edited_one(recwarn):
    save(CLEAN)
    resume(3, rows=[ROWS[3] | {"task_return": 1.0}], info_keys=("task_return",))
    assert LOG.read_text().endswith(f"{LINES[2]},\n3000.0,2.0,10.0,12.75,1.0\n")
    assert (list(recwarn), COPY.exists()) == ([], False)


def test_a_users_column_survives_a_resume():
    save(with_notes("best", '"a, b"', "", ""))
    resume(2, rows=[{"step": 2500, "return": 1.0, "length": 5, "wall_seconds": 2.0}])
    assert LOG.read_text().endswith(f'{LINES[0]},best\n{LINES[1]},"a, b"\n2500,1.0,5,2.0,\n')
    assert not COPY.exists()


@pytest.mark.parametrize("keep_rows", [0, 3])
def test_a_note_on_a_dropped_row_is_kept_in_a_copy_that_replaces_nothing(keep_rows):
    COPY.write_text("mine")
    save(content := with_notes("", "", "", "look"))
    with pytest.warns(UserWarning, match="cells of yours.*kept as episodes-edited-2.csv"):
        resume(keep_rows)
    assert (COPY.read_text(), Path("episodes-edited-2.csv").read_text()) == ("mine", content)


def test_a_users_text_stays_text():
    save(with_notes("=1+1", "-5", "@café", "'=2"))
    with pytest.warns(UserWarning, match="was edited"):
        resume(4)
    resume(4)
    assert LOG.read_bytes() == with_notes("'=1+1", "-5", "'@café", "'=2").encode("utf-8-sig")


@pytest.mark.parametrize("note", ["-", "1.", "12 345", "007"])
def test_a_note_that_resembles_a_number_is_kept(note, recwarn):
    save(with_notes("a", "", "", note).rstrip())
    assert resume(4) == 4
    assert LOG.read_text().replace("'", "") == with_notes("a", "", "", note)


def test_damage_after_the_checkpoint_stops_no_resume():
    save(content := CLEAN + "40\0\0.5,x\n")
    with pytest.warns(UserWarning, match="lines that cannot be read"):
        resume(4)
    assert (LOG.read_text(), COPY.read_text()) == (CLEAN, content)


def test_the_checkpoints_step_decides_once_rows_were_deleted_or_inserted():
    save(CLEAN.replace(LINES[0] + "\n", ""))
    with pytest.warns(UserWarning, match="has 2 of the 3 rows|was edited"):
        resume(3, 2000)
    assert read_table(LOG) == ROWS[1:3]
    assert COPY.exists()
    save(CLEAN)
    assert resume(2, 2500) == 3
    assert resume(2, 2000) == 2


@pytest.mark.slow
def test_a_run_resumes_from_logs_that_a_spreadsheet_saved():
    def crash(progress):
        if progress.step >= 100:
            raise InterruptedError

    settings = dict(steps=120, checkpoint_every_steps=40, env_kwargs={"max_episode_steps": 9})
    with pytest.raises(InterruptedError):
        tiny_fit("dqn", "CartPole", logdir="run", callback=crash, **settings)
    path = Path("run/episodes.csv")
    header, first, *lines = path.read_text().splitlines()
    edited = "\r\n".join([f"{header},note", *(f"{x}," for x in lines[::-1]), f"{first},früh"])
    path.write_bytes(edited.replace(",", ";").replace(".", ",").encode("utf-8-sig"))

    with pytest.warns(UserWarning, match="kept as episodes-edited-1.csv"):
        resumed = tfrl.fit(logdir="run", resume=True)
    unbroken = tiny_fit("dqn", "CartPole", **settings)
    by_step = [
        sorted(tuple(row.values()) for row in without_wall_time(run.episodes))
        for run in (resumed, unbroken)
    ]
    assert by_step[0] == by_step[1]
    with path.open(encoding="utf-8-sig") as file:
        noted = [(row["step"], row["note"]) for row in csv.DictReader(file) if row["note"]]
    assert noted == [(first.split(",")[0], "früh")]
