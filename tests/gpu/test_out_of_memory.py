"""Modules that raise as a full GPU would, above some number of images."""

import gc
import weakref
from pathlib import Path

import numpy as np
import pytest
import torch
from gpu_tools import assert_same_captions, pictures, tiny_model, tiny_vit
from PIL import Image

import cutline
from cutline.data.records import Record
from cutline.errors import CutlineError
from cutline.inference.detecting import ObjectFinder
from cutline.inference.halving import Halving
from cutline.model.backbone import Backbone
from cutline.model.decoder import Decoder
from cutline.model.regions import RegionDecoder
from cutline.training.batches import Batches
from cutline.training.cross_entropy import CrossEntropy
from cutline.training.features import FeatureSource
from cutline.training.recipe import Stage
from cutline.training.stepper import Stepper
from cutline.training.team import Team
from cutline.training.validation import validate

CPU = torch.device("cpu")
RECORDS = [Record(str(index), ("a dog " * (1 + index % 3), "a"), Path("unread.jpg")) for index in range(40)]


@pytest.fixture
def limit(monkeypatch):
    """Makes a kind of module fail above `most` images. Returns the sizes that it has refused."""

    def limit(kind, most):
        refused, forward = [], kind.forward

        def limited(self, first, *rest):
            if (images := len(first[0] if isinstance(first, list) else first)) > most:
                refused.append(images)
                raise torch.OutOfMemoryError("Tried to allocate 2.00 GiB.")
            return forward(self, first, *rest)

        monkeypatch.setattr(kind, "forward", limited)
        return refused

    return limit


def feed(indexes):
    values = torch.randn(len(RECORDS), 7, 10, generator=torch.Generator().manual_seed(0))[indexes]
    return {"grid": values[:, :4], "region": values[:, 4:]}


def stepper_of(model):
    stage = Stage(batch_size=32, pass_size=16, epochs=2, learning_rate=1e-2)
    batches = Batches(CrossEntropy(model, RECORDS, feed), stage.batch_size, stage.pass_size, [0])
    return Stepper(model, stage, [batches], Team(CPU), torch.float32, [0])


@pytest.mark.parametrize(
    "message",
    ["MPS backend out of memory (MPS allocated: 9 GB)", "Invalid buffer size: 9 GB", "CUDA error: out of memory"],
)
def test_a_failed_piece_is_freed_before_its_halves_run(message, capsys):
    held = []

    def work(piece):
        assert not any(reference() for reference in held)
        array = np.zeros(1) + 1
        held.append(weakref.ref(array))
        if len(piece) > 2:
            raise RuntimeError(message)
        return list(piece)

    gc.disable()
    try:
        assert Halving().map(work, range(5)) == [[0, 1], [2, 3], [4]]
    finally:
        gc.enable()
    assert "on 3 images at once; going on with 2" in capsys.readouterr().err


def test_other_errors_pass_through():
    with pytest.raises(RuntimeError, match="size"):
        Halving().map(lambda piece: torch.ones(2) + torch.ones(3), range(4))


@pytest.mark.parametrize(("accelerate", "kind"), [("off", Backbone), ("on", Decoder)])
def test_captioning_halves_its_batches_and_remembers(vit_folder, accelerate, kind, limit):
    captioner = cutline.load(vit_folder, device="cpu", accelerate=accelerate)
    expected, refused = captioner.caption_batch(pictures()), limit(kind, 2)
    assert_same_captions(captioner.caption_batch(pictures()), expected)
    assert_same_captions(captioner.caption_many(pictures()), expected)
    assert refused[1:] == [4]
    if accelerate == "on":  # The buffers of the larger batches are gone.
        assert {len(step.tokens) for step in captioner._members[0].engine.steps.steps.values()} == {1, 2}
    limit(kind, 0)
    with pytest.raises(CutlineError, match="a single image does not fit"):
        captioner.caption_batch(pictures())


def test_detection_says_that_an_image_does_not_fit(grit_folder, limit):
    limit(RegionDecoder, 0)
    with pytest.raises(CutlineError, match="a single image does not fit"):
        ObjectFinder(grit_folder, "cpu", (), ())(Image.fromarray(pictures()[0]), 0.3)


def test_the_feature_cache_gets_the_same_rows(limit, tmp_path):
    model, paths = tiny_vit(), [tmp_path / f"{index}.png" for index in range(len(pictures()))]
    for picture, path in zip(pictures(), paths, strict=True):
        Image.fromarray(picture).save(path)
    expected, refused = FeatureSource(model, CPU, torch.float32)._encode_images(paths, False), limit(Backbone, 1)
    found = FeatureSource(model, CPU, torch.float32).of_images(paths)[np.arange(len(paths))]
    np.testing.assert_allclose(found["grid"], expected["grid"], atol=1e-2)
    assert refused


def test_validation_gives_the_same_scores(limit):
    arguments = tiny_model(), RECORDS, feed, Team(CPU), torch.float32
    expected, refused = validate(*arguments), limit(Decoder, 8)
    found = validate(*arguments)
    assert refused == [32, 16] and (found.images, found.samples) == (40, expected.samples)
    assert found.figures() == pytest.approx(expected.figures(), rel=1e-5)


def test_a_step_that_breaks_off_going_backward_gives_the_same_gradients():
    def gradients(most):
        model, refused, found = tiny_model(), [], []
        stepper = stepper_of(model)

        def check(gradient):  # By now the later layers have their gradients.
            if len(gradient) > most:
                refused.append(len(gradient))
                raise torch.OutOfMemoryError

        model.network.streams["grid"].register_forward_hook(lambda _, __, out: out[0].register_hook(check) and None)
        stepper.optimizers.step = lambda _: found.append([weight.grad for weight in stepper.optimizers.weights])
        for step in range(2):
            found.append(stepper(step))
            model.network.zero_grad()
        return found, refused

    (expected, _), (found, refused) = gradients(8), gradients(3)
    assert refused == [8, 4]
    torch.testing.assert_close(found, expected, atol=1e-4, rtol=1e-4)


def test_training_says_what_to_do_where_it_cannot_halve(limit):
    alone, several = stepper_of(tiny_model()), stepper_of(tiny_model())
    refused, several.team = limit(Decoder, 0), Team(CPU, rank=0, size=2)
    with pytest.raises(CutlineError, match=r"several processes .* --set pass_size=8"):
        several(0)
    with pytest.raises(CutlineError, match=r"a single image does not fit .* gradient_checkpointing"):
        alone(0)
    assert refused == [8, 8, 4, 2, 1]
