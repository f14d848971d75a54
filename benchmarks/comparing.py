"""Time a small study beside its baseline: `cutline train` and `cutline evaluate` by hand, for each entry and stage.

python benchmarks/comparing.py CAPTIONS.json

Both sides start from an empty cache.
"""

import argparse
from pathlib import Path
from tempfile import TemporaryDirectory

from measuring import CUTLINE, empty_cache, heading, machine, row, side_by_side, timed, write_table

from cutline.data.annotations import read_annotations
from cutline.folder.download import fetch

BACKBONES = {
    "resnet18.a1_in1k": ("timm/resnet18.a1_in1k", "model.safetensors"),
    "clip-vit-b32": ("timm/vit_base_patch32_clip_224.openai", "open_clip_model.safetensors"),
}
METRICS = ["bleu", "rouge_l", "cider"]
MODEL = """
text.vocabulary_size = 1000
architecture = { width = 128, heads = 4, hidden_width = 256, encoder_layers = 1, decoder_layers = 1 }
stages.cross_entropy = { epochs = 3, batch_size = 80, learning_rate = 2e-3, validations = 1 }
"""
REWARD = 'stages.self_critical = { objective = "self_critical", max_steps = 5, batch_size = 80, validations = 1 }'


def study(scratch):
    lines = [f'entries.entry{index}.settings.backbone.name = "{name}"' for index, name in enumerate(BACKBONES)]
    lines += ['recipe = "both.toml"', f"metrics = {METRICS}", 'train.data = "train.csv"', 'test.data = "test.csv"']
    (scratch / "study.toml").write_text("\n".join(lines))
    return [*CUTLINE, "compare", scratch / "study.toml", "--output", scratch / "study", "--device", "cpu"]


def by_hand(scratch):
    for name in BACKBONES:
        first, second = scratch / f"{name}-1", scratch / f"{name}-2"
        train = [*CUTLINE, "train", scratch / "train.csv", "--device", "cpu", "--recipe"]
        yield [*train, scratch / "first.toml", "--set", f"backbone.name={name}", "--output", first]
        yield [*train, scratch / "second.toml", "--from", first, "--output", second]
        for model in (first, second):
            options = ["--model", model, "--metrics", ",".join(METRICS), "--device", "cpu"]
            yield [*CUTLINE, "evaluate", scratch / "test.csv", *options]


def main(captions, images, scratch):
    records = read_annotations(captions)
    write_table(records[:images], scratch / "train.csv")
    write_table(records[images : images + images // 4], scratch / "test.csv")
    for name, recipe in {"first": MODEL, "second": REWARD, "both": MODEL + REWARD}.items():
        (scratch / f"{name}.toml").write_text(recipe)
    for file in BACKBONES.values():
        fetch(*file)
    print(machine())
    with empty_cache():
        baseline = sum(timed(command)[0] for command in by_hand(scratch))
    with empty_cache():
        cold, finished = (timed(study(scratch))[0] for _ in range(2))
    heading("Study", "By hand", "`cutline compare`", "Speed-up", "Once more, when finished")
    row(f"{len(BACKBONES)} backbones, {images} images", *side_by_side(baseline, cold), f"{finished:.1f} s")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--images", type=int, default=400, help="to train on; a quarter as many are scored")
    with TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), scratch=Path(scratch))
