"""Input that a parser or the memory gives way under still ends in one line."""

import json
import shutil
import signal
from pathlib import Path

import pytest
from fault_tools import TINY_MODEL

from cutline import cli

DEEP = "[" * 100_000
CAPTION = ["caption", "photos", "--model"]


def failure(monkeypatch, capsys, *arguments):
    monkeypatch.setattr("sys.argv", ["cutline", *map(str, arguments)])
    with pytest.raises(SystemExit) as ended:
        cli.main()
    assert ended.value.code in (1, 2)
    return capsys.readouterr().err


@pytest.mark.parametrize(
    ("name", "text", "command"),
    [
        ("r.toml", f"seed = {DEEP}", ["train", "walls.csv", "--output", "out", "--recipe"]),
        ("s.toml", f"title = {DEEP}", ["compare", "--output", "out"]),
        ("deep.jsonl", f'{{"path": {DEEP}', [*CAPTION, TINY_MODEL, "--output"]),
        ("long.jsonl", f'{{"path": {"1" * 5000}}}', [*CAPTION, TINY_MODEL, "--output"]),
    ],
    ids=["recipe", "study", "nested-results", "number-in-results"],
)
def test_a_file_is_named(monkeypatch, capsys, name, text, command):
    Path(name).write_text(text)
    assert name in failure(monkeypatch, capsys, *command, name)


@pytest.mark.parametrize(("key", "value"), [("std", [0, 0, 0]), ("width", 2**31)])
def test_an_impossible_config(monkeypatch, capsys, key, value):
    config = shutil.copytree(TINY_MODEL, "model", ignore=shutil.ignore_patterns("checksums.json")) + "/config.json"
    table = json.loads(Path(config).read_text())
    table["backbone"]["preprocessing"][key] = value
    Path(config).write_text(json.dumps(table))
    assert key in failure(monkeypatch, capsys, *CAPTION, "model")


def test_the_home_of_nobody(monkeypatch, capsys):
    assert "no model folder" in failure(monkeypatch, capsys, *CAPTION, "~nobody-here/model")


@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_running_out_of_memory(monkeypatch, capsys, library):
    monkeypatch.setattr(cli, "app", lambda **_: pytest.importorskip(library).empty(2**58))
    assert failure(monkeypatch, capsys) == "cutline: not enough memory\n"


def test_a_process_that_outlives_sigterm_does_not_report_success(monkeypatch):
    monkeypatch.setattr(signal, "raise_signal", lambda number: None)
    monkeypatch.setattr(cli, "app", lambda **_: signal.getsignal(signal.SIGTERM)(signal.SIGTERM, None))
    with pytest.raises(SystemExit, match="143"):
        cli.main()
