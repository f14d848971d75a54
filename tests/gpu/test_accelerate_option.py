"""`accelerate` and `device`, from the outside, on a machine that need not have a GPU."""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
import torch
from click.testing import CliRunner
from gpu_tools import assert_same_captions, pictures
from PIL import Image

import cutline
from cutline.cli import app
from cutline.errors import CutlineError, UsageError
from cutline.folder.model_folder import ModelFolder
from cutline.folder.preprocessing import to_pixels
from cutline.inference import captioner as captioning
from cutline.inference import engines, torch_engine
from cutline.inference.static_step import StaticStep
from cutline.model.whole import Model
from cutline.search.beam import Search

load = partial(cutline.load, device="cpu", precision="float32")


def calls_of(monkeypatch, owner, name):
    calls, real = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: calls.append(arguments) or real(*arguments))
    return calls


@torch.no_grad()
@pytest.mark.parametrize("accelerate", ["off", "on"])
def test_images_of_many_shapes_share_one_search_and_keep_their_captions(grit_folder, accelerate, monkeypatch):
    searches, model = calls_of(monkeypatch, captioning, "beam_search"), Model.read(ModelFolder(grit_folder))
    found, cells = load(grit_folder, accelerate=accelerate).caption_batch(pictures()), set()
    assert len(searches) == 1
    for picture, caption in zip(pictures(), found, strict=True):
        features = model.backbone(model.backbone.stacked([to_pixels(picture, model.backbone.preprocessing)]))
        search = Search.of(model.config, model.vocabulary, beam=3)
        [[alone]] = torch_engine.search_memory(model.network, model.network.remember(features), search)
        assert caption.text == model.vocabulary.decode(alone.tokens)
        assert caption.log_prob == pytest.approx(alone.log_prob, abs=1e-4)
        cells.add(features["grid"].shape[1])
    assert len(cells) > 2


def test_an_ensemble_shared_by_threads(grit_folder, vit_folder):
    members, images = [grit_folder, vit_folder], pictures()
    expected, shared = load(members).caption_batch(images, top=2), load(members, accelerate="on")
    parts = [slice(start, start + 3 + start % 2) for start in range(4)] * 2  # All want the same buffers.
    with ThreadPoolExecutor(4) as pool:
        for part, found in zip(
            parts, pool.map(lambda part: shared.caption_batch(images[part], top=2), parts), strict=True
        ):
            assert_same_captions(found, expected[part])


def test_bfloat16(grit_folder):
    plain, static = (load(grit_folder, precision="bfloat16", accelerate=choice) for choice in ("off", "on"))
    assert_same_captions(*(each.caption_batch(pictures()[:2], beam=1) for each in (static, plain)), tolerance=0.2)


def test_compile_takes_the_backbone_in_one_graph_or_says_why_not(vit_folder, monkeypatch):
    graphs, compile_, images = [], torch.compile, pictures()[:2]
    monkeypatch.setattr(torch, "compile", partial(compile_, backend=lambda graph, _: graphs.append(graph) or graph))
    assert_same_captions(*(load(vit_folder, accelerate=choice).caption_batch(images) for choice in ("compile", "off")))
    assert len(graphs) == 1

    monkeypatch.setattr(torch, "compile", partial(compile_, backend=lambda *_: {}["no compiler"]))
    with pytest.raises(CutlineError, match=r"torch.compile failed .* use --accelerate on"):
        load(vit_folder, accelerate="compile").caption_batch(images)


@pytest.mark.parametrize("options", [[], ["--accelerate", "on"]], ids=["default", "on"])
def test_the_commands_take_the_static_step_only_when_asked(vit_folder, options, tmp_path, monkeypatch):
    steps = calls_of(monkeypatch, StaticStep, "run")
    Image.fromarray(pictures()[0]).save(tmp_path / "one.png")
    (tmp_path / "data.csv").write_text("image,caption\none.png,a dog\n")
    for command in (
        ["caption", tmp_path / "one.png", "--format", "jsonl"],
        ["evaluate", tmp_path / "data.csv", "--metrics", "bleu", "--json"],
    ):
        steps.clear()
        result = CliRunner().invoke(app, [*map(str, command), "--model", str(vit_folder), "--device", "cpu", *options])
        assert result.exit_code == 0 and json.loads(result.stdout)
        assert bool(steps) == bool(options)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"accelerate": True}, "one of off, on, compile"),
        ({"accelerate": "on", "precision": "int8"}, "not in int8"),
        ({"accelerate": "on", "device": "auto"}, "needs an NVIDIA GPU"),
        ({"accelerate": "compile", "device": "mps"}, "needs an NVIDIA GPU"),
        ({"device": "cuda:99"}, "no device 'cuda:99'"),
    ],
)
def test_refusals(vit_folder, options, message, monkeypatch):
    monkeypatch.setattr(engines, "_has_cuda", lambda: False)
    with pytest.raises(UsageError, match=message):
        load(vit_folder, **options)


@pytest.mark.parametrize(
    ("present", "asked", "chosen"),
    [("cuda", "auto", "cuda"), ("cuda", "cuda:1", "cuda:1"), ("mps", "auto", "cpu"), ("mps", "mps", "mps")],
)
def test_a_gpu_gets_plain_torch_in_float32_and_mps_only_by_name(vit_folder, present, asked, chosen, monkeypatch):
    monkeypatch.setattr(engines, "_has_cuda", lambda: present == "cuda")
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda check_available: torch.device(present))
    monkeypatch.setattr(torch.accelerator, "device_count", lambda: 2)
    monkeypatch.setattr(torch_engine, "TorchEngine", lambda model, device, dtype: (str(device), dtype))
    assert engines.Member(ModelFolder(vit_folder), "auto", asked).engine == (chosen, torch.float32)
