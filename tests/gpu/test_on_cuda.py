"""For a machine with an NVIDIA GPU. CUTLINE_TEST_DEVICE names another one, such as cuda:1, or cpu."""

import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from gpu_tools import assert_same_captions, pictures
from PIL import Image

import cutline

DEVICE = os.environ.get("CUTLINE_TEST_DEVICE", "cuda")
pytestmark = pytest.mark.skipif(DEVICE != "cpu" and not torch.cuda.is_available(), reason="needs an NVIDIA GPU")


@pytest.fixture(autouse=True)
def full_float32(monkeypatch):
    """torch lets convolutions round to TF32, which is too coarse to compare log-probabilities."""
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.mark.parametrize("seed", [0, 1], ids=["plain", "memory"])
def test_grit_gives_the_authors_beams(shared, seed, tmp_path):
    grit, checkpoint, model = shared / "grit", tmp_path / "grit.pth", tmp_path / "model"
    for command in (
        [grit / "make_checkpoint.py", checkpoint, "--seed", str(seed), *["--memory"] * seed],
        ["-m", "cutline", "import", checkpoint, "--vocab", grit / "vocab.json", "--output", model],
    ):
        subprocess.run([sys.executable, *command], check=True)
    golden = json.loads((grit / f"golden/seed{seed}.json").read_text())["images"].values()
    paths = [grit / "golden" / image["file"] for image in golden]
    for accelerate in ("off", "on"):
        found = cutline.load(model, device=DEVICE, accelerate=accelerate).caption_batch(paths, top=5)
        for caption, image in zip(found, golden, strict=True):
            assert [each.text for each in caption.top] == [beam["text"] for beam in image["beams"]]
            scores = pytest.approx([beam["score"] for beam in image["beams"]], abs=2e-3)
            assert [each.log_prob for each in caption.top] == scores


@pytest.mark.parametrize("accelerate", ["on", "compile"])
def test_graphs_captured_among_busy_threads_equal_the_plain_step(grit_folder, vit_folder, accelerate):
    members, images = [grit_folder, vit_folder] if accelerate == "on" else [vit_folder], pictures()
    plain, fast = (cutline.load(members, device=DEVICE, accelerate=choice) for choice in ("off", accelerate))

    def compare(count, beam):
        assert_same_captions(*(each.caption_batch(images[:count], beam=beam, top=beam) for each in (fast, plain)))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(compare, [7, 1, 3, 5, 2] * 3, [1, 3, 5] * 5))
    assert all(step.replay or DEVICE == "cpu" for step in fast._members[0].engine.steps.steps.values())


@pytest.mark.parametrize("accelerate", ["off", "on"])
def test_the_built_in_model_in_both_precisions(accelerate, request):
    photos = sorted((request.config.rootpath / "demo").glob("*.jpg"))
    exact, fast = (
        cutline.load(device=DEVICE, precision=name, accelerate=accelerate) for name in ("float32", "bfloat16")
    )
    expected = cutline.load(device="cpu", precision="float32").caption_batch(photos)
    assert_same_captions(exact.caption_batch(photos), expected, tolerance=1e-2)
    assert all(path.stem in caption.text for path, caption in zip(photos, fast.caption_batch(photos), strict=True))


@pytest.mark.skipif(DEVICE == "cpu", reason="needs a GPU's allocator")
@pytest.mark.parametrize("accelerate", ["off", "on"])
def test_a_full_gpu_halves_the_batch(vit_folder, accelerate, capsys):
    captioner, images = cutline.load(vit_folder, device=DEVICE, accelerate=accelerate), pictures()
    expected = captioner.caption_batch(images)
    with torch.cuda.device(DEVICE):
        torch.cuda.empty_cache()
        torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + 5e8) / torch.cuda.mem_get_info()[1])
        try:
            found = captioner.caption_batch(images * 300)  # Their pixels alone take 650 MB as floats.
        finally:
            torch.cuda.set_per_process_memory_fraction(1.0)
    assert_same_captions(found, expected * 300)
    assert "ran out of memory" in capsys.readouterr().err


@pytest.mark.parametrize("backbone_rate", [0, 1e-4], ids=["frozen", "end-to-end"])
def test_a_short_training_run(backbone_rate, tmp_path, request):
    colours, random = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}, np.random.default_rng(0)
    names = {tmp_path / f"{index}.png": name for index, name in enumerate([*colours] * 8)}
    for path, name in names.items():
        Image.fromarray((colours[name] + random.integers(-20, 20, (24, 32, 3))).astype(np.uint8)).save(path)
    data = tmp_path / "walls.csv"
    data.write_text("image,caption\n" + "".join(f"{path.name},A {name} wall.\n" for path, name in names.items()))
    recipe = request.config.rootpath / "tests/training/tiny.toml"
    settings = {"precision": "auto", "backbone_learning_rate": backbone_rate, "min_steps": 80}
    cutline.train(data, output=tmp_path / "model", recipe=recipe, settings=settings, device=DEVICE)
    found = cutline.load(tmp_path / "model", device=DEVICE).caption_many(names)
    assert [caption.text for caption in found] == [f"A {name} wall." for name in names.values()]
