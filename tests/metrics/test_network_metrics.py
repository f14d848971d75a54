import json
from pathlib import Path

import pytest
from PIL import Image

import cutline
from cutline.errors import ImageError, UsageError
from cutline.folder.download import fetch
from cutline.metrics.scoring import compare

torch = pytest.importorskip("torch")


def test_bert_score_equals_the_bert_score_package():
    """The values are from bert-score 0.3.13 on transformers 4.57.1, at layer 10. It does not run on transformers 5."""
    candidates = ["A heron stands in shallow water.", "  two kids fly a KITE (red) at the café ", "", "a dog " * 400]
    references = [
        ["A grey bird wading in a pond.", "a tall heron hunts fish by the shore"],
        ["Children playing with a kite.", "A red kite", "Two people outside a cafe on a windy day."],
        ["An empty room."],
        ["a dog runs"],
    ]
    report = cutline.score(
        dict(enumerate(candidates)),
        dict(enumerate(references)),
        metrics="bert_score",
        bert_model="FacebookAI/roberta-base",
    )
    assert report.per_image["bert_precision"] == pytest.approx([93.2751, 85.8676, 0, 56.2583], abs=1e-3)
    assert report.per_image["bert_recall"] == pytest.approx([91.5050, 90.9184, 0, 82.0443], abs=1e-3)
    assert report.per_image["bert_score"] == pytest.approx([91.8989, 88.3206, 0, 66.7475], abs=1e-3)
    assert "bert:roberta-base,layer=10,idf=no,rescale=no" in report.signature
    assert "first 512 tokens of 1 " in report.notes[-1]


def test_an_unknown_encoder_needs_a_layer(candidates, references):
    with pytest.raises(UsageError, match="--bert-layer"):
        cutline.score(candidates, references, metrics="bert_score", bert_model="my/encoder")


def test_clip_score_equals_a_plain_open_clip_computation(shared, command, monkeypatch):
    import open_clip

    monkeypatch.setattr("cutline.metrics.clip_score._IMAGES_PER_BATCH", 2)
    folder = shared / "data/photos"
    data = json.loads((folder / "captions.json").read_bytes())
    images = {image["id"]: next(folder.rglob(image["file_name"])) for image in data["images"][:3]}
    captions = {id: [item["caption"] for item in data["annotations"] if item["image_id"] == id] for id in images}
    references = {id: texts[1 : 2 + n] for n, (id, texts) in enumerate(captions.items())}
    systems = {"human": {id: captions[id][0] for id in images}, "long": dict.fromkeys(images, "a tax form " * 40)}
    reports = compare(systems, references, images=images, metrics="clip_score")

    weights = fetch("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors")
    model, _, prepare = open_clip.create_model_and_transforms("ViT-B-32-quickgelu", pretrained=str(weights))
    model.eval().requires_grad_(False)
    for number, (id, path) in enumerate(images.items()):
        image = model.encode_image(prepare(Image.open(path))[None], normalize=True)[0]
        for name, report in reports.items():
            prompts = [f"A photo depicts {text}" for text in [systems[name][id], *references[id]]]
            own, *others = model.encode_text(open_clip.tokenize(prompts), normalize=True)
            plain, closest = 2.5 * max(float(own @ image), 0), max(float(own @ other) for other in others)
            assert report.per_image["clip_score"][number] == pytest.approx(100 * plain, abs=1e-3)
            assert report.per_image["ref_clip_score"][number] == pytest.approx(
                200 / (1 / plain + 1 / closest), abs=1e-3
            )
    assert reports["human"]["clip_score"] > reports["long"]["clip_score"] + 20
    assert "first 77 tokens of 3 captions" in reports["long"].notes[0]

    Path("r.json").write_text(json.dumps([{"image_id": id, "caption": text} for id, text in systems["human"].items()]))
    without_references = command("score", "r.json", "--images", folder, "--json").json()
    assert without_references["scores"] == {"clip_score": pytest.approx(reports["human"]["clip_score"], abs=1e-3)}

    strip = {1: Image.new("RGB", (2001, 1))}
    with pytest.raises(ImageError, match="2,000 times as long as wide"):
        cutline.score({1: "a line"}, images=strip, metrics="clip_score")
