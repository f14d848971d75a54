"""Trains the small GRIT from boxes to captions, fits its detector to 50 images, and gauges the full recipes' memory.

python benchmarks/grit_training.py COCO OUTPUT [--only chain|fit|memory]

COCO holds images/, instances_{train,val}.json and captions_{train,val}.json. A second run continues the first.
"""

import argparse
import json
import random
import shutil
from pathlib import Path

from faster_coco_eval import COCO, COCOeval_faster
from measuring import CUTLINE, machine, peak_megabytes, timed

import cutline
from cutline.data.annotations import read_annotations


def run(*arguments):
    seconds, output = timed([*CUTLINE, *map(str, arguments)])
    print(f"cutline {arguments[0]} {Path(arguments[1]).name}: {seconds:.0f} s", flush=True)
    return output


def box_scores(model, truth_file, images):
    """Through `cutline detect`, in the pixels of the annotation file."""
    truth = json.loads(truth_file.read_text())
    ids = {image["file_name"]: image["id"] for image in truth["images"]}
    classes = {category["name"]: category["id"] for category in truth["categories"]}
    lines = run("detect", *(images / name for name in ids), "--model", model, "--threshold", 0).splitlines()
    found = [
        {
            "image_id": ids[Path(row["path"]).name],
            "category_id": classes[each["class"]],
            "bbox": [left, top, right - left, bottom - top],
            "score": each["score"],
        }
        for row in map(json.loads, lines)
        for each in row["objects"]
        for left, top, right, bottom in [each["box"]]
    ]
    truth = COCO(truth)
    evaluation = COCOeval_faster(truth, truth.loadRes(found), "bbox", print_function=lambda *_: None)
    evaluation.run()
    return f"box mAP {100 * evaluation.stats[0]:.1f}, AP50 {100 * evaluation.stats[1]:.1f}"


def caption_scores(model, data):
    records = read_annotations(data)
    texts = [caption.text for caption in cutline.load(model).caption_many(record.image for record in records)]
    references = dict(enumerate(record.captions for record in records))
    own, shuffled = (
        cutline.score(dict(enumerate(order)), references, metrics="cider").scores["cider"]
        for order in (texts, random.Random(0).sample(texts, len(texts)))
    )
    return f"CIDEr-D {own:.1f}, shuffled across images {shuffled:.1f}"


def chain(coco, output):
    def train(data, name, *options):
        run("train", coco / data, "--recipe", "grit-small", "--output", output / name, *options)
        return output / name

    detector = train("instances_train.json", "detector")
    print("Detector:", box_scores(detector, coco / "instances_val.json", coco / "images"), flush=True)
    for name, options in [("cross-entropy", ["--set", "stages.self_critical.epochs=0"]), ("self-critical", [])]:
        captioner = train("captions_train.json", "captioner", "--from", detector, *options)
        print(f"After {name}:", caption_scores(captioner, coco / "captions_val.json"), flush=True)


def sample(source, count, target):
    data = json.loads(source.read_text())
    data["images"] = random.Random(0).sample(data["images"], count)
    ids = {image["id"] for image in data["images"]}
    data["annotations"] = [each for each in data["annotations"] if each["image_id"] in ids]
    target.write_text(json.dumps(data))
    return target


def memory(coco, output):
    """One step of two passes, from random weights, with every image at the recipe's largest size."""
    for recipe, data, images, settings in [
        ("grit-detector-vg", "instances", 8, ["vary_scale=false"]),
        ("grit", "captions", 24, ["stages.self_critical.epochs=0"]),
    ]:
        few = sample(coco / f"{data}_train.json", images, output / "few.json")
        settings += ["backbone.pretrained=false", "backbone.fit=stretch", "max_steps=1", "validation.share=0"]
        command = ["train", few, "--images", coco / "images", "--recipe", recipe, "--output", output / recipe]
        command += [f"--set={setting}" for setting in [*settings, "graphs=false"]]
        print(f"{recipe}: {peak_megabytes([*CUTLINE, *command], 0.02) / 1000:.1f} GB", flush=True)
        shutil.rmtree(output / recipe)


def fit(coco, output):
    fifty = sample(coco / "instances_train.json", 50, output / "fifty.json")
    options = ["--images", coco / "images", "--set", "validation.share=0", "--set", "mirror=false"]
    run("train", fifty, "--recipe", "grit-small", "--output", output / "fifty", *options)
    print("Fitted to 50 images:", box_scores(output / "fifty", fifty, coco / "images"))


if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("coco", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument("--only", choices=["chain", "fit", "memory"])
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    print(machine())
    for part in (fit, chain, memory):
        if arguments.only in (None, part.__name__):
            part(arguments.coco, arguments.output)
