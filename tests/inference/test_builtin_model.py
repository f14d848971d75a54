"""The built-in model on real photos. The first test to run downloads its backbone."""

import json
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import cutline
from cutline.errors import CutlineError, ImageError, UsageError
from cutline.folder.model_folder import BUILTIN, ModelFolder
from cutline.folder.preprocessing import to_pixels
from cutline.inference import sessions
from cutline.inference.onnx_engine import OnnxEngine

DEMO = Path(__file__).parents[2] / "demo"
PHOTOS = sorted(DEMO.glob("*.jpg"))


@pytest.fixture(scope="module")
def captioner():
    return cutline.load(device="cpu")


@pytest.fixture(scope="module")
def views():
    """A dozen different pictures."""
    pictures = [Image.open(path).convert("RGB") for path in PHOTOS]
    return [picture.rotate(angle, expand=True) for picture in pictures for angle in (0, 10, 90, 180)]


def cosines(first, second):
    return (first * second).sum(axis=1) / np.linalg.norm(first, axis=1) / np.linalg.norm(second, axis=1)


def test_the_demo_photos_get_sensible_sentences(captioner):
    for path, result in zip(PHOTOS, captioner.caption_many(PHOTOS), strict=True):
        assert path.stem in result.text and result.path == str(path)
        assert result.text[0].isupper() and result.text.endswith(".") and not result.cut_off


def test_the_model_is_within_its_size_limit():
    assert sum(path.stat().st_size for path in BUILTIN.rglob("*") if path.is_file()) < 30e6


def test_the_shipped_graphs_equal_the_torch_modules(views, tmp_path):
    shutil.copytree(BUILTIN, tmp_path / "plain", ignore=shutil.ignore_patterns("graphs"))
    found, expected = (
        list(cutline.load(folder, precision="float32", device="cpu").caption_many(views, top=3))
        for folder in (None, tmp_path / "plain")
    )
    for ours, theirs in zip(found, expected, strict=True):
        assert [each.text for each in ours.top] == [each.text for each in theirs.top]
        assert [each.log_prob for each in ours.top] == pytest.approx([each.log_prob for each in theirs.top], abs=1e-3)


@pytest.mark.parametrize("limit", [None, 127], ids=["this-cpu", "without-vnni"])
def test_int8_features_stay_close_and_ignore_their_batch(views, monkeypatch, limit):
    if limit:
        monkeypatch.setattr(sessions, "int8_pair_limit", lambda: limit)
    folder = ModelFolder(None)
    pixels = [to_pixels(view, folder.config.backbone.preprocessing) for view in views[:5]]
    engine = OnnxEngine(folder, int8=True)
    exact, rounded = OnnxEngine(folder, int8=False).features(pixels)["summary"], engine.features(pixels)["summary"]
    # Rounding also changes which tokens merge, so one image may move further.
    assert 0.975 < cosines(exact, rounded).mean() < 0.99999 and cosines(exact, rounded).min() > 0.95
    np.testing.assert_allclose(rounded, [engine.features([one])["summary"][0] for one in pixels], atol=1e-5)


def test_batches_side_by_side_get_the_features_that_they_get_alone(views):
    folder = ModelFolder(None)
    pixels, engine = [to_pixels(views[0], folder.config.backbone.preprocessing)], OnnxEngine(folder, int8=True)
    alone = engine.features(pixels)["summary"]
    with ExitStack() as others:
        for _ in range(engine.parallel_batches):
            others.enter_context(engine.searching(pixels, None))
        assert engine._backbone_now() is not engine.backbone or engine.parallel_batches == 1
        np.testing.assert_array_equal(engine.features(pixels)["summary"], alone)
    assert engine._backbone_now() is engine.backbone


def test_a_started_model_outlives_its_folder_and_its_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "cache"))
    captioner = cutline.load(shutil.copytree(BUILTIN, tmp_path / "model"), device="cpu")
    alone = [captioner.caption(photo).text for photo in PHOTOS]
    shutil.rmtree(tmp_path)
    assert [caption.text for caption in captioner.caption_many(PHOTOS * 4)] == alone * 4


@pytest.mark.parametrize("replaced", [False, True])
def test_a_folder_that_changes_before_the_first_caption_is_named(tmp_path, replaced):
    cutline.load(device="cpu").caption(PHOTOS[0])  # Cached engines must not hide the change.
    captioner = cutline.load(shutil.copytree(BUILTIN, tmp_path / "model"), device="cpu")
    assert captioner.fingerprint
    (tmp_path / "model").rename(tmp_path / "old")
    if replaced:
        shutil.copytree(BUILTIN, tmp_path / "model", copy_function=shutil.copy)
    with pytest.raises(CutlineError, match="changed after the model was opened"):
        captioner.caption(PHOTOS[0])


def test_bfloat16_captions_name_the_same_things():
    assert PHOTOS[0].stem in cutline.load(precision="bfloat16", device="cpu").caption(PHOTOS[0]).text


def test_a_caption_is_the_same_alone_in_any_batch_and_on_any_thread(captioner, views):
    alone = [captioner.caption(view).text for view in views]
    assert [result.text for result in captioner.caption_many(views)] == alone
    assert [result.text for result in captioner.caption_many(views[::-1] * 2)] == alone[::-1] * 2
    with ThreadPoolExecutor(4) as pool:
        assert [result.text for result in pool.map(captioner.caption, views)] == alone


def test_every_kind_of_source_gives_the_same_caption(captioner):
    picture = Image.open(PHOTOS[0])
    sources = [PHOTOS[0], str(PHOTOS[0]), PHOTOS[0].read_bytes(), picture, np.asarray(picture)]
    assert len({result.text for result in captioner.caption_many(sources)}) == 1


def test_a_frame_buffer_may_be_reused(captioner):
    frames = [np.asarray(Image.open(path).resize((300, 200))) for path in PHOTOS]
    buffer = np.empty_like(frames[0])
    reused = (np.copyto(buffer, frame) or buffer for frame in frames)
    assert [each.text for each in captioner.caption_many(reused)] == [captioner.caption(f).text for f in frames]


def test_reduced_decoding_sees_what_full_decoding_does(captioner, tmp_path):
    folder = ModelFolder(None)
    preprocessing, engine = folder.config.backbone.preprocessing, OnnxEngine(folder, int8=False)
    Image.open(PHOTOS[0]).resize((4000, 3000)).filter(ImageFilter.SHARPEN).save(tmp_path / "large.jpg", quality=90)
    full = np.asarray(Image.open(tmp_path / "large.jpg").resize((224, 224), Image.Resampling.BICUBIC))
    reduced = to_pixels(tmp_path / "large.jpg", preprocessing)
    assert 0 < np.abs(reduced.astype(int) - full).mean() < 2
    assert cosines(*engine.features([reduced, full])["summary"][:, None]) > 0.995


@pytest.mark.parametrize("top", [3, 20])
def test_top_captions_are_distinct_and_ranked(captioner, top):
    found = captioner.caption(PHOTOS[0], top=top).top
    assert len({each.text for each in found}) == top
    assert [each.log_prob for each in found] == sorted((each.log_prob for each in found), reverse=True)


def test_ngram_blocking_reaches_the_search(captioner):
    def repeats_a_word(**options):
        words = [
            each.text.split() for result in captioner.caption_many(PHOTOS, top=20, **options) for each in result.top
        ]
        return any(len(set(each)) < len(each) for each in words)

    assert repeats_a_word() and not repeats_a_word(no_repeat_ngram=1)


def test_a_bad_image_fails_alone(captioner, tmp_path):
    (tmp_path / "half.jpg").write_bytes(PHOTOS[0].read_bytes()[:5000])
    good, bad, missing = captioner.caption_many([PHOTOS[0], tmp_path / "half.jpg", tmp_path / "gone.jpg"])
    assert good.error is None and "truncated" in bad.error and "No such file" in missing.error
    with pytest.raises(ImageError, match=r"half\.jpg"):
        captioner.caption(tmp_path / "half.jpg")


def test_an_endless_input_is_read_only_a_little_ahead(captioner):
    taken = []
    results = captioner.caption_many(taken.append(None) or PHOTOS[0] for _ in iter(int, 1))
    next(results)
    results.close()
    assert len(taken) <= 128


@pytest.mark.parametrize("options", [{"beam": 0}, {"beam": 2, "top": 3}, {"top": 65}, {"no_repeat_ngram": -1}])
def test_impossible_options_are_refused_at_the_call(captioner, options):
    with pytest.raises(UsageError):
        captioner.caption_many([], **options)


@pytest.mark.parametrize("options", [{"precision": "int4"}, {"device": "toaster"}, {"device": "cuda:99"}])
def test_impossible_engines_are_refused(options):
    with pytest.raises(UsageError):
        cutline.load(**options)


@pytest.mark.parametrize("name", ["config.json", "tokenizer.json", "model.safetensors", "graphs/decoder.onnx"])
@pytest.mark.parametrize("fault", ["missing", "cut"])
def test_a_damaged_model_is_named(tmp_path, name, fault):
    file = shutil.copytree(BUILTIN, tmp_path / "model") / name
    file.unlink() if fault == "missing" else file.write_bytes(file.read_bytes()[:200])
    with pytest.raises(CutlineError, match=file.name):
        cutline.load(tmp_path / "model", device="cpu").caption(PHOTOS[0])


def test_a_mistyped_path_and_a_newer_format_are_errors(tmp_path):
    with pytest.raises(CutlineError, match="no model folder"):
        cutline.load(tmp_path / "typo")
    config = shutil.copytree(BUILTIN, tmp_path / "model") / "config.json"
    config.write_text(json.dumps(json.loads(config.read_text()) | {"format_version": 99, "more": 1}))
    with pytest.raises(CutlineError, match="upgrade cutline"):
        cutline.load(config.parent)


def test_a_damaged_cache_is_made_again(captioner):
    expected = captioner.caption(PHOTOS[0]).text
    files = list(Path(os.environ["CUTLINE_CACHE"]).glob("engines/*/weights.bin"))
    assert files
    for file in files:
        file.unlink()
        file.write_bytes(b"cut short")
    assert cutline.load(device="cpu").caption(PHOTOS[0]).text == expected


def test_a_warm_caption_imports_neither_torch_nor_the_hub(captioner):
    expected = captioner.caption(PHOTOS[0]).text
    command = [sys.executable, "-X", "importtime", "-m", "cutline", "caption", "--device", "cpu", PHOTOS[0]]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert expected in done.stdout and "onnxruntime" in imported
    assert not imported & {"torch", "huggingface_hub", "onnx"}


@pytest.mark.parametrize("image", ["cat.jpg", b"bytes", np.zeros((6, 20, 3), np.uint8), np.zeros((6, 20), np.uint8)])
def test_one_image_is_not_taken_for_many(captioner, image):
    with pytest.raises(UsageError, match="use caption"):
        captioner.caption_many(image)
