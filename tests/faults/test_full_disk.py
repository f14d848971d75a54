"""A limit on the size of files stands in for a full disk."""

import os
from pathlib import Path

import pytest
from fault_tools import CAPTION, EXPORT, TINY_MODEL, TRAIN, contents, leftovers, run, succeed


@pytest.mark.parametrize("name", ["out.csv", "out.json"])
def test_results_are_kept_and_continued(name):
    succeed(*CAPTION, "--output", f"whole-{name}")
    assert name in run(*CAPTION, "--output", name, space=200).complaint
    assert "already done" in succeed(*CAPTION, "--output", name).err
    whole, continued = (Path(file).read_text() for file in (f"whole-{name}", name))
    assert [line[:30] for line in continued.splitlines()] == [line[:30] for line in whole.splitlines()]


@pytest.mark.parametrize(("kind", "space"), [("--sidecar", 30), ("--sidecar", 0), ("--xmp", 0)])
def test_a_sidecar_outlasts_a_failed_overwrite(kind, space):
    succeed(*CAPTION)
    Path("photos/0.txt").write_text("Mine")
    assert "photos/0." in run(*CAPTION, kind, "--overwrite", space=space).complaint
    assert Path("photos/0.txt").read_text() == "Mine" and not leftovers()


@pytest.mark.parametrize("command", [CAPTION, TRAIN], ids=["engines", "features"])
def test_the_cache_is_named(command):
    assert "CUTLINE_CACHE" in run(*command, space=4096, prepare=spare_the_run).complaint
    assert not leftovers()


def spare_the_run():
    """A run's first checkpoint is larger than its features, so the limit is lifted for it."""
    import resource

    from cutline.training.checkpoint import Checkpoint

    write = Checkpoint.write

    def unlimited(*arguments):
        limits = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (limits[1], limits[1]))
        write(*arguments)
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)

    Checkpoint.write = unlimited


def test_a_cache_that_cannot_be_made_is_named():
    Path("cache").touch()
    assert "CUTLINE_CACHE" in run(*CAPTION).complaint


def test_a_warm_cache_and_the_model_are_only_read():
    expected = succeed(*CAPTION).out
    assert succeed(*CAPTION, kill=(9, 1)).out == expected


def test_an_export_leaves_nothing():
    assert "export: File too large" in run(*EXPORT, space=4096).complaint
    assert sorted(path.name for path in Path().iterdir()) == ["photos", "walls.csv"]


def test_training_keeps_its_model_and_goes_on():
    command = *TRAIN, "--from", TINY_MODEL, "--set", "keep=last"
    # Room for weights, but not for the optimizer's state beside them.
    assert "checkpoint.safetensors: File too large" in run(*command, space=2_000_000).complaint
    assert contents("run")["model.safetensors"] == contents(TINY_MODEL)["model.safetensors"]
    succeed(*command)


def fill_standard_output():
    os.dup2(os.open("out", os.O_WRONLY | os.O_CREAT), 1)


def test_standard_output():
    succeed(*CAPTION)
    assert "File too large" in run(*CAPTION, space=40, prepare=fill_standard_output).complaint


def test_the_temporary_folder():
    assert "TMPDIR" in run(*CAPTION, "--sidecar", space=4096, prepare=name_many_images).complaint


def name_many_images():
    import sys

    sys.argv += [f"{number:0200}.jpg" for number in range(20_000)]


def import_a_tiny_model():
    from cutline.folder.model_folder import ModelFolder
    from cutline.model import grit_import
    from cutline.model.whole import Model

    grit_import.read_grit = lambda *_: Model.read(ModelFolder(TINY_MODEL))


def test_an_import():
    ended = run("import", "grit.pth", "--output", "model", space=100_000, prepare=import_a_tiny_model)
    assert "File too large" in ended.complaint and not Path("model").exists() and not leftovers()
