"""Whatever a file holds, its reader gives a sound result or a CutlineError."""

from contextlib import suppress
from random import Random

import pytest
import readers
from mutations import mutated

from cutline.errors import CutlineError

MUTANTS = 120


@pytest.mark.filterwarnings("ignore")  # Libraries remark on damaged files.
@pytest.mark.parametrize("name", readers.samples())
def test_a_damaged_file_is_read_or_refused(name, tmp_path):
    folder, random = readers.lay_out(tmp_path / "set"), Random(name)
    _, sound = readers.samples()[name]
    readers.read(name, sound, folder)
    for _ in range(MUTANTS):
        with suppress(CutlineError):
            readers.read(name, mutated(sound, random), folder)
