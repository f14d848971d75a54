"""Whole runs of a tiny model."""

import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from filelock import FileLock
from safetensors.numpy import load_file

import cutline
from cutline.errors import CutlineError
from cutline.training import loop, stepper
from cutline.training.checkpoint import Checkpoint
from cutline.training.output import Output

COLOURS = ["red", "green", "blue", "yellow"]


def weights(folder):
    return (folder / "model.safetensors").read_bytes()


def log(folder):
    return [json.loads(line) for line in (folder / "log.jsonl").read_text().splitlines()]


def colours_named(folder, walls, **options):
    captioner = cutline.load(folder, **options)
    return [
        captioner.caption(walls.parent / f"{name}{index}.png").text.split()[1] for index, name in enumerate(COLOURS)
    ]


def test_a_run_learns_and_leaves_a_model_folder(trained, walls, tmp_path):
    files = {"config.json", "model.safetensors", "tokenizer.json", "README.md", "log.jsonl", "curves.png", "training"}
    assert {path.name for path in trained.output.iterdir()} == {*files, ".gitignore", "checksums.json"}
    assert colours_named(shutil.copytree(trained.output, tmp_path / "moved"), walls) == COLOURS
    assert trained.after.images == 4 and trained.before is None
    assert trained.after.loss == min(row["val_loss"] for row in log(trained.output) if "val_loss" in row)


class Killed(BaseException):
    pass


def kill_at(monkeypatch, owner, method, call):
    original, calls = getattr(owner, method), iter(range(1, 10**6))

    def dying(*arguments, **options):
        if next(calls) == call:
            raise Killed
        return original(*arguments, **options)

    monkeypatch.setattr(owner, method, dying)


@pytest.mark.parametrize(
    ("owner", "method", "call"),
    [
        (Checkpoint, "write", 1),
        (stepper.Stepper, "__call__", 1),
        (stepper.Stepper, "__call__", 17),
        (Output, "write_model", 2),
        (Output, "write_card", 1),
    ],
)
def test_a_killed_run_ends_with_the_same_weights(trained, train_tiny, tmp_path, monkeypatch, owner, method, call):
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, owner, method, call)
        train_tiny(tmp_path)
    assert train_tiny(tmp_path).after == trained.after
    assert weights(tmp_path) == weights(trained.output)
    assert log(tmp_path) == log(trained.output)


@pytest.mark.parametrize(
    "settings",
    [
        {"optimizer": "lamb", "schedule": "transformer", "warmup_steps": 2, "mirror": True},
        {"optimizer": "muon"},
        {"objective": "self_critical", "beam": 2},
        {"backbone_learning_rate": 1e-4, "rand_augment": True, "mirror": True},
    ],
    ids=["lamb", "muon", "self-critical", "end-to-end"],
)
def test_every_kind_of_stage_resumes_exactly(train_tiny, tmp_path, monkeypatch, settings):
    settings = settings | {"max_steps": 5, "keep": "last", "validations": 1}
    train_tiny(tmp_path / "whole", settings)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, stepper.Stepper, "__call__", 4)
        train_tiny(tmp_path / "broken", settings)
    assert Checkpoint.read(Output(tmp_path / "broken").checkpoint).progress.step == 3
    train_tiny(tmp_path / "broken", settings)
    assert weights(tmp_path / "broken") == weights(tmp_path / "whole")


def test_a_finished_run_is_left_alone(trained, train_tiny, tmp_path, capsys):
    folder = shutil.copytree(trained.output, tmp_path / "copy")
    (folder / "README.md").write_text("My own card")
    assert train_tiny(folder).after == trained.after
    assert "already complete" in capsys.readouterr().err
    assert (folder / "README.md").read_text() == "My own card" and weights(folder) == weights(trained.output)


def test_changed_settings_or_data_are_refused_with_the_reason(trained, train_tiny, walls):
    with pytest.raises(CutlineError, match=r"stages\.images\.epochs was 20.* is now 30"):
        train_tiny(trained.output, {"epochs": 30})
    other = walls.with_name("other.csv")
    other.write_text(walls.read_text().replace("painted", "plastered"))
    with pytest.raises(CutlineError, match="other images or captions"):
        train_tiny(trained.output, data=other)


def test_an_added_stage_is_honoured(trained, train_tiny, tiny_recipe, tmp_path):
    folder, longer = shutil.copytree(trained.output, tmp_path / "copy"), tmp_path / "longer.toml"
    longer.write_text(tiny_recipe.read_text() + '[stages.more]\nkeep = "last"\n')
    assert train_tiny(folder, recipe=longer).kept.startswith("stage more")
    assert log(folder)[: len(log(trained.output))] == log(trained.output)
    assert weights(folder) != weights(trained.output)


def test_a_model_that_is_not_this_runs_is_never_overwritten(trained, train_tiny, tmp_path):
    folder = shutil.copytree(trained.output, tmp_path / "copy")
    (folder / "training/checkpoint.safetensors").unlink()
    with pytest.raises(CutlineError, match="not empty"):
        train_tiny(folder)
    assert weights(folder) == weights(trained.output)


def test_two_runs_cannot_share_an_output(train_tiny, tmp_path):
    with FileLock(tmp_path / "training/.lock"), pytest.raises(CutlineError, match="another run"):
        train_tiny(tmp_path)


def test_the_starting_model_stays_best_until_it_is_beaten(trained, train_tiny, tmp_path):
    settings = {"objective": "self_critical", "learning_rate": 1.0, "keep": "cider", "max_steps": 4}
    summary = train_tiny(tmp_path, settings, start=trained.output)
    assert summary.kept is None and summary.before == summary.after and "unchanged" in str(summary)
    assert summary.before.cider == trained.after.cider
    assert cutline.load(tmp_path).fingerprint == cutline.load(trained.output).fingerprint
    assert {"reward", "baseline"} <= {name for row in log(tmp_path) for name in row}


def test_self_critical_training_raises_the_reward(train_tiny, tmp_path):
    train_tiny(tmp_path / "rough", {"max_steps": 6, "keep": "last", "validations": 1})
    settings = {"objective": "self_critical", "batch_size": 80, "pass_size": 80, "learning_rate": 3e-3, "dropout": 0}
    train_tiny(tmp_path / "better", settings | {"validations": 1}, start=tmp_path / "rough")
    rewards = [row["baseline"] for row in log(tmp_path / "better") if "baseline" in row]
    assert rewards[-1] > 1.5 * rewards[0]


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_good_state(trained, train_tiny, tmp_path, walls):
    with pytest.raises(CutlineError, match="not finite"):
        train_tiny(tmp_path, {"learning_rate": 1e9, "weight_decay": 1e9}, start=trained.output)
    assert colours_named(tmp_path, walls) == COLOURS
    assert all(np.isfinite(array).all() for array in load_file(Output(tmp_path).checkpoint).values())


def test_end_to_end_training_changes_and_saves_the_backbone(trained, train_tiny, tmp_path):
    before, name = load_file(trained.output / "model.safetensors"), "backbone.blocks.0.mlp.fc1.weight"
    for rate in (0, 1e-3):
        settings = {"backbone_learning_rate": rate, "max_steps": 2, "keep": "last"}
        train_tiny(tmp_path / str(rate), settings, start=trained.output)
        assert np.array_equal(load_file(tmp_path / str(rate) / "model.safetensors")[name], before[name]) == (rate == 0)


def test_fine_tuning_learns_new_words_with_their_case_and_punctuation(trained, train_tiny, walls, tmp_path):
    german = walls.with_name("german.csv")
    captions = {"red": "Größe 42, Öko-Baumwolle.", "green": "一只狗在草地上跑", "blue": "An axolotl!", "yellow": "Gelb"}
    rows = [f'{name}{index}.png,"{captions[name]}"' for index, name in enumerate(COLOURS * 5)]
    german.write_text("\n".join(["image,caption", *rows]), encoding="utf-8")
    train_tiny(tmp_path, {"min_steps": 60, "validation.share": 0}, data=german, start=trained.output)
    found = cutline.load(tmp_path).caption_many(walls.parent / f"{name}{i}.png" for i, name in enumerate(COLOURS))
    assert [caption.text for caption in found] == list(captions.values())


def test_bad_data_is_reported_by_line_and_the_rest_is_trained_on(train_tiny, walls, tmp_path, capsys):
    messy = walls.with_name("messy.csv")
    walls.with_name("broken.png").write_bytes(b"not a picture")
    messy.write_text(walls.read_text() + f"gone.png,A wall.\nbroken.png,A wall.\nred0.png,\nred0.png,{'wall ' * 300}\n")
    summary = train_tiny(tmp_path, {"max_steps": 1, "validation.share": 0}, data=messy)
    said = capsys.readouterr().err
    assert summary.left_out == 4
    for fault, line in [("missing image", 42), ("broken image", 43), ("empty caption", 44), ("over-long caption", 45)]:
        assert f"line {line}" in said.partition(f"1 {fault}")[2].splitlines()[1]


def test_precomputed_features_train_but_cannot_caption_a_photo(train_tiny, walls, tmp_path):
    random = np.random.default_rng(0)
    for index, name in enumerate(COLOURS * 5):
        regions = np.eye(8)[index % 4] + random.normal(0, 0.1, (2 + index % 3, 8))
        np.savez(tmp_path / f"{name}{index}.npz", feat=regions.astype(np.float32))
    summary = train_tiny(tmp_path / "model", images=tmp_path)
    assert all(image.startswith(caption.split()[1]) for image, caption in summary.after.samples.items())
    with pytest.raises(CutlineError, match="precomputed features"):
        cutline.load(tmp_path / "model")


def test_tensorboard_gets_the_figures(train_tiny, tmp_path):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    train_tiny(tmp_path, {"max_steps": 2, "tensorboard": True})
    events = EventAccumulator(str(tmp_path / "tensorboard")).Reload().Scalars("images/loss")
    assert [event.value for event in events] == pytest.approx([row["loss"] for row in log(tmp_path) if "loss" in row])


def test_two_processes_match_one(trained, walls, tiny_recipe, tmp_path):
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = ["-m", "cutline", "train", walls, "--output", tmp_path, "--recipe", tiny_recipe, "--device", "cpu"]
    done = subprocess.run([*torchrun, "--nproc-per-node=2", *command], capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("On 4 validation images") == 1
    for ours, theirs in zip(log(tmp_path), log(trained.output), strict=True):
        assert ours | {"stage": 0} == pytest.approx(theirs | {"stage": 0}, rel=1e-3)
    one, two = (load_file(folder / "model.safetensors") for folder in (trained.output, tmp_path))
    # A key's bias has no effect, so its gradient is rounding error, which Adam scales up.
    for name in (name for name in one if not name.endswith("key.bias")):
        np.testing.assert_allclose(two[name], one[name], atol=1e-3, err_msg=name)


def test_a_run_that_failed_before_its_first_step_accepts_the_corrected_command(trained, train_tiny, tmp_path):
    with pytest.raises(CutlineError, match="over-long"):
        train_tiny(tmp_path, {"architecture.max_tokens": 2})
    assert train_tiny(tmp_path, {"max_steps": 1}).kept


def test_an_added_stage_survives_a_kill_before_its_model_is_written(
    trained, train_tiny, tiny_recipe, tmp_path, monkeypatch
):
    folder, longer = shutil.copytree(trained.output, tmp_path / "copy"), tmp_path / "longer.toml"
    longer.write_text(tiny_recipe.read_text() + '[stages.more]\nkeep = "last"\n')
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, Output, "write_model", 1)
        train_tiny(folder, recipe=longer)
    train_tiny(folder, recipe=longer)
    assert weights(folder) != weights(trained.output)


def test_a_starting_model_keeps_its_beam(train_tiny, tmp_path):
    train_tiny(tmp_path / "wide", {"beam": 5, "max_steps": 1})
    train_tiny(tmp_path / "tuned", {"max_steps": 1, "keep": "last"}, start=tmp_path / "wide")
    assert cutline.load(tmp_path / "tuned").beam == 5


def test_a_row_of_the_log_spans_a_kill(train_tiny, tmp_path, monkeypatch):
    monkeypatch.setattr(loop, "_LOG_ROWS_PER_STAGE", 2)
    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    train_tiny(tmp_path / "whole", {"max_steps": 6})
    with monkeypatch.context() as patch, pytest.raises(Killed):
        kill_at(patch, stepper.Stepper, "__call__", 3)
        train_tiny(tmp_path / "broken", {"max_steps": 6})
    train_tiny(tmp_path / "broken", {"max_steps": 6})
    assert log(tmp_path / "broken") == log(tmp_path / "whole")
