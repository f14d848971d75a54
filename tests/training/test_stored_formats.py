"""What a released cutline stored must open in every later one. Never regenerate `stored/`; add a folder to it."""

import shutil
from pathlib import Path

import pytest

import cutline

STORED = Path(__file__).with_name("stored")
DEMO = Path(__file__).parents[2] / "demo"
CAPTIONS = {"bear.jpg": "Ein Bär.", "laptop.jpg": "A laptop.", "train.jpg": "A red train."}

each_version = pytest.mark.parametrize("version", ["version1", "version2", "version3"])


def captions_of(folder):
    return {name: cutline.load(folder, device="cpu").caption(DEMO / name).text for name in CAPTIONS}


@each_version
def test_a_stored_model_captions_on_its_graphs(version):
    assert captions_of(STORED / version) == CAPTIONS


@each_version
def test_a_stored_run_continues(version, tmp_path, capsys):
    folder = shutil.copytree(STORED / version, tmp_path / "run")
    summary = cutline.train(STORED / "captions.csv", images=DEMO, output=folder, recipe=STORED / "recipe.toml")
    assert "continuing after step 2" in capsys.readouterr().err
    assert summary.kept == "stage second, step 4" and captions_of(folder) == CAPTIONS


def test_a_stored_detector_run_continues_and_its_captioner_opens(tmp_path, capsys):
    folder = shutil.copytree(STORED / "version2-detector", tmp_path / "run")
    summary = cutline.train(STORED / "boxes.json", images=DEMO, output=folder, recipe=STORED / "grit.toml")
    assert "continuing after step 2" in capsys.readouterr().err and summary.kept == "stage detection, step 4"
    words = {"bear.jpg": "ein bär", "laptop.jpg": "a laptop", "train.jpg": "a red train"}
    assert captions_of(STORED / "version2-grit") == words


@pytest.mark.parametrize("without", ["nothing", "graphs"])
def test_a_stored_model_that_merges_tokens_captions(without, tmp_path):
    folder = shutil.copytree(STORED / "version3-merging", tmp_path / "model", ignore=shutil.ignore_patterns(without))
    assert captions_of(folder) == CAPTIONS
