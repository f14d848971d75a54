"""Files cut short, emptied, or with one bit changed. Caches are made again, and anything else is named."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from fault_tools import DAMAGES, EXPORT, TINY_MODEL, TINY_RECIPE, contents, flip, succeed

import cutline
from cutline.batch.bulk.shipping import packed, unpacked
from cutline.errors import CutlineError
from cutline.folder import model_folder
from cutline.study.folder import StudyFolder
from cutline.training.cache import cache_rows
from cutline.training.checkpoint import Checkpoint

each_damage = pytest.mark.parametrize("damage", DAMAGES)


def caption(model):
    return cutline.load(model, device="cpu").caption("photos/0.png")


def train():
    return cutline.train("walls.csv", output="run", recipe=TINY_RECIPE, settings={"epochs": 4})


@each_damage
@pytest.mark.parametrize("name", ["weights.bin", "model.onnx", "checksums.json"])
def test_an_engine(name, damage):
    expected = caption(TINY_MODEL)
    for file in (files := list(Path("cache/engines").glob(f"*/{name}"))):
        damage(file)
    damaged = [file.read_bytes() for file in files]
    assert caption(TINY_MODEL) == expected
    assert files and all(file.read_bytes() != content for file, content in zip(files, damaged, strict=True))


@each_damage
@pytest.mark.parametrize("suffix", ["npy", "crc32"])
def test_a_shard_of_features(suffix, damage):
    computed = []

    def rows():
        def compute(items):
            computed.append(len(items))
            return np.array(items, float)

        return cache_rows("", range(900), compute, identify=str, settings=0, shard_size=300)[np.arange(900)]

    rows()
    damage(max(Path("cache/features").glob(f"*.{suffix}"), key=lambda file: file.with_suffix(".npy").stat().st_size))
    computed.clear()
    assert (rows() == np.arange(900)).all()
    assert len(computed) == 2  # One row to gauge the space, and that shard.


@each_damage
def test_a_model_sent_to_a_bulk_worker(damage):
    files = packed(TINY_MODEL)
    damage(unpacked(files) / "graphs/decoder.onnx")
    assert packed(unpacked(files)) == files


def assert_each_file_is_named(model, damage):
    for name in contents(model):
        if name == "config.json":  # It may be edited, so only what makes it invalid is noticed.
            continue
        whole = (file := Path(model, name)).read_bytes()
        damage(file)
        with pytest.raises(CutlineError, match=file.name):
            caption(model)
        file.write_bytes(whole)
    return caption(model)


@each_damage
def test_a_model(damage):
    assert assert_each_file_is_named(shutil.copytree(TINY_MODEL, "model"), damage) == caption(TINY_MODEL)


def test_an_export():
    succeed(*EXPORT)
    assert assert_each_file_is_named("export", flip).text == caption(TINY_MODEL).text


def test_a_model_may_be_changed_on_purpose():
    config = Path(shutil.copytree(TINY_MODEL, "model"), "config.json")
    config.write_text(json.dumps(json.loads(config.read_text()) | {"beam": 7}, indent=1), newline="\r\n")
    assert cutline.load("model").beam == 7
    with Path("model/tokenizer.json").open("a") as file:
        file.write("\n")
    with pytest.raises(CutlineError, match=r"delete .*checksums\.json"):
        cutline.load("model")
    Path("model/checksums.json").unlink()
    assert cutline.load("model").beam == 7


def test_opening_a_folder_reads_no_weights(monkeypatch):
    monkeypatch.setattr(model_folder, "sha256_of", None)
    monkeypatch.setattr(model_folder, "damaged_file", None)
    assert model_folder.Folder(TINY_MODEL).require_backbone().weights is None


def test_a_run_names_its_checkpoint_and_restores_its_weights():
    train()
    file, weights = Path("run/training/checkpoint.safetensors"), Path("run/model.safetensors")
    whole, best = file.read_bytes(), weights.read_bytes()
    for damage in [*DAMAGES, lambda file: file.write_bytes(whole.replace(b'step\\":4', b'step\\":0'))]:
        damage(file)
        with pytest.raises(CutlineError, match=r"checkpoint\.safetensors is damaged"):
            Checkpoint.read(file)
        file.write_bytes(whole)
    flip(weights)
    with pytest.raises(CutlineError, match=r"model\.safetensors is damaged"):
        train()  # It might have been changed on purpose.
    weights.unlink()
    train()
    assert weights.read_bytes() == best


def test_a_resumed_run_shows_each_step_once_in_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    from cutline.training.log import Log

    rows = [{"stage": "images", "step": step, "loss": 1.0} for step in (1, 2, 3)]
    for saved in (0, 1):
        log = Log(Path(), rows[:saved], tensorboard=True)
        for row in rows[saved:]:
            log.add(row)
        log.board.close()
    assert [event.step for event in EventAccumulator("tensorboard").Reload().Scalars("images/loss")] == [1, 2, 3]


@each_damage
def test_a_result_of_a_study(damage):
    folder = StudyFolder(Path("study"))
    folder.keep("scores", [1111111] * 3)
    damage(folder.state / "scores.json")
    assert folder.recall("scores") is None


def test_meteors_index(monkeypatch):
    from cutline.metrics.meteor import indexing, tables

    def write_index(jar, paraphrases, folder):
        folder.mkdir()
        (folder / "words.npy").write_bytes(b"words")

    monkeypatch.setattr(indexing, "write_index", write_index)
    flip(tables._indexed() / "words.npy")
    assert (tables._indexed() / "words.npy").read_bytes() == b"words"


def test_the_results_of_a_bulk_run():
    import pyarrow as pa

    from cutline.batch.bulk.parts import SCHEMA, open_parts
    from cutline.batch.bulk.places import Place

    with open_parts(Place.named("results", None), "abc") as parts:
        parts.add(pa.Table.from_pylist([{"path": "a.jpg", "caption": "A heron."}], SCHEMA))
    (file,) = Path("results").glob("*.parquet")
    file.write_bytes(file.read_bytes().replace(b"heron", b"melon"))
    with pytest.raises(CutlineError, match=f"{file.name} is damaged"):
        parts.captioned()
