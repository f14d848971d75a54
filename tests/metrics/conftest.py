import json
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from cutline.cli import main


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Run the cutline program in an empty folder."""
    monkeypatch.chdir(tmp_path)

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["cutline", *map(str, arguments)])
        with pytest.raises(SystemExit) as stop:
            main()
        out, err = capsys.readouterr()
        return SimpleNamespace(status=stop.value.code, out=out, err=err, json=lambda: json.loads(out))

    return run


@pytest.fixture(scope="session")
def golden(shared):
    """Read a JSON file of pycocoevalcap's inputs and outputs."""
    return lambda name: json.loads(Path(shared, "metrics", name).read_bytes())


@pytest.fixture
def references():
    return {
        1: ["A heron stands in shallow water.", "A grey bird wading in a pond."],
        2: ["Two kids fly a red kite.", "Children playing with a kite on the beach."],
        3: ["A bus parked by the road.", "A yellow school bus on a street.", "An empty bus."],
        4: ["A plate of pasta with basil."],
    }


@pytest.fixture
def candidates():
    return {1: "a grey heron stands in a pond", 2: "two children fly a kite", 3: "a school bus on a", 4: "pasta"}
