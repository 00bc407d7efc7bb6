import functools
import os
import re
import subprocess
import sys
import threading

import numpy as np
import pytest
import toys

from tfrl.common.fingerprints import fingerprint

SOURCE = """
import functools, numpy, toys
from tfrl.common.fingerprints import fingerprint
NAMES = {"north", "south", "east", "west"}
def of_length(length):
    return lambda: toys.Counter(length) if "up" in {"up", "down", "left"} else NAMES
class Mine(toys.Counter):
    def step(self, action):
        return super().step(0)
things = of_length(3), functools.partial(toys.Counter, 4), Mine, {"table": numpy.arange(9)}
print(*map(fingerprint, things))
"""


def made_by(source, **scope):
    """The fingerprint of what `source` calls `it`."""
    scope |= {"__name__": "__main__", "toys": toys}
    exec(source, scope)
    return fingerprint(scope["it"])


def of_length(length):
    return lambda: toys.Counter(length)


@pytest.mark.slow
def test_the_process_the_file_and_the_line_make_no_difference(tmp_path):
    printed = []
    for number in (1, 2):
        script = tmp_path / f"script{number}.py"
        script.write_text("\n" * number + SOURCE)
        env = os.environ | {"PYTHONHASHSEED": str(number)}
        printed.append(subprocess.check_output([sys.executable, script], env=env).split())
    assert printed[0] == printed[1]
    assert len(set(printed[0])) == 4


def test_equal_code_on_another_line_is_equal():
    source = "it = lambda: toys.Counter(3)"
    assert made_by(source) == made_by(f"\n\n# A note.\n{source}")
    assert fingerprint(of_length(3)) == fingerprint(of_length(3))


@pytest.mark.parametrize(
    "source",
    [
        "it = lambda: toys.Counter(N)",
        "it = lambda length=N: toys.Counter(length)",
        "it = lambda *, length=N: toys.Counter(length)",
        "it = (lambda length: lambda: toys.Counter(length))(N)",
        "LENGTH = N\nit = lambda: toys.Counter(LENGTH)",
        "LENGTH = N\nit = lambda: [toys.Counter(LENGTH) for _ in 'a'][0]",
        "LENGTH = N\nit = lambda: (lambda: toys.Counter(LENGTH))()",
        "def length(): return N\nit = lambda: toys.Counter(length())",
        "import functools\nit = functools.partial(toys.Counter, N)",
        "import functools\nit = functools.partial(toys.Counter, length=N)",
        "class it(toys.Counter):\n def __init__(self): super().__init__(N)",
        "class it(toys.Counter):\n def step(self, action): return N",
        "class it(toys.Counter):\n def _reward(self): return N",
        "class it(toys.Counter):\n @property\n def size(self): return N",
        "class it(toys.Counter):\n @staticmethod\n def size(): return N",
        "class Maker:\n def __call__(self): return toys.Counter(N)\nit = Maker()",
        "class Maker:\n def make(self): return toys.Counter(N)\nit = Maker().make",
        "it = {'names': {'a', 'N'}}",
    ],
)
def test_another_number_anywhere_gives_another_fingerprint(source):
    first, again, second = (made_by(re.sub(r"\bN\b", n, source)) for n in "223")
    assert first == again != second


def test_tables_and_arrays_are_told_apart_by_their_contents():
    pandas = pytest.importorskip("pandas")

    def table(last=9999, name="price"):
        return {"table": pandas.DataFrame({name: [*range(9999), last], "day": "monday"})}

    assert fingerprint(table()) == fingerprint(table())
    assert len({fingerprint(one) for one in (table(), table(last=0), table(name="cost"))}) == 3
    assert fingerprint(np.zeros(5000)) != fingerprint(np.eye(1, 5000, 2500)[0])


def circular_list():
    items = []
    items.append(items)
    return items


def recursive_function():
    def again():
        return again()

    return again


def with_an_empty_cell():
    def early():
        return late

    return early
    late = None


@pytest.mark.parametrize(
    "awkward",
    [
        circular_list,
        recursive_function,
        with_an_empty_cell,
        threading.Lock,
        threading.Event,
        lambda: sys.stderr,
        lambda: (number for number in range(3)),
    ],
)
def test_what_cannot_be_pickled_hides_nothing_that_follows_it(awkward):
    first, again, second = (
        fingerprint(functools.partial(print, awkward(), of_length(n))) for n in (2, 2, 3)
    )
    assert first == again != second
