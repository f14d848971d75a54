"""Real signals, sent just before a change to the disk."""

import json
import os
import shutil
import signal
from pathlib import Path

import pytest
from fault_tools import CAPTION, EXPORT, TRAIN, Running, contents, leftovers, run, succeed


def kill_throughout(command, results, changes, number=signal.SIGKILL):
    """Kill a cold run at each of these changes, and run again."""

    def made():
        found = {name: content for name, content in contents(".").items() if name.startswith(results)}
        for name in (results, "cache"):
            shutil.rmtree(name, ignore_errors=True)
        Path(results).unlink(missing_ok=True)
        return {name: content for name, content in found.items() if "checkpoint" not in name}

    succeed(*command)
    expected = made()
    for change in changes:
        assert run(*command, kill=(number, change)).status == -number
        succeed(*command)
        assert not [path for path in leftovers() if "features" not in path.parts]  # Those wait an hour.
        assert made() == expected, change


def test_captioning_from_a_cold_cache():
    kill_throughout([*CAPTION, "--output", "out.json"], "out.json", range(3, 34, 5))


def test_an_export():
    kill_throughout(EXPORT, "export", [3, 12])


def test_training():
    kill_throughout(TRAIN, "run", [14, 27])


def test_sigterm_closes_the_results():
    ended = run(*CAPTION, "--format", "coco", kill=(signal.SIGTERM, 3))
    assert ended.status == -signal.SIGTERM and json.loads(ended.out) == [] and not leftovers()


@pytest.mark.parametrize("kind", ["--sidecar", "--xmp"])
def test_what_a_kill_left_among_the_photos_is_cleared_but_nothing_else(kind):
    succeed(*CAPTION)
    run(*CAPTION, kind, kill=(signal.SIGKILL, 3))
    (ours,), theirs = leftovers(), Path("photos/.film.mkv.partial")
    theirs.touch()
    for file in (ours, theirs):
        os.utime(file, (0, 0))
    succeed(*CAPTION, kind)
    assert leftovers() == [theirs]


def test_zeros_from_a_power_cut_are_captioned_again():
    output = Path("out.jsonl")
    succeed(*CAPTION, "--output", output)
    whole = output.read_bytes()
    output.write_bytes(whole[:200].ljust(len(whole), b"\0"))
    succeed(*CAPTION, "--output", output)
    assert [json.loads(row)["path"] for row in output.read_text().splitlines()] == [f"photos/{n}.png" for n in range(9)]


def test_runs_that_share_a_cold_cache_agree():
    first, second, third = (running.wait() for running in [Running(*CAPTION) for _ in range(3)])
    assert first == second == third and first.status == 0 and not leftovers()
