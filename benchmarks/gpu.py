"""Captioning and training on a GPU, plain against accelerated.

    python benchmarks/gpu.py captions_val.json [--grit FOLDER] [--accelerate off on compile]

The data names JPEGs and their captions, in any format that cutline reads. FOLDER is an imported GRIT. Captions are
compared with those of float32 on the CPU. `--device cpu` with small counts checks the script itself.
"""

import argparse
import gc
import os
import statistics
import tempfile
from functools import partial
from itertools import cycle, islice, product
from pathlib import Path

import msgspec
import torch
from measuring import heading, machine, row, seconds, texts

import cutline
from cutline.data.annotations import read_annotations
from cutline.folder.model_folder import ModelFolder
from cutline.folder.preprocessing import to_pixels
from cutline.inference import ACCELERATIONS
from cutline.model.devices import choose_device
from cutline.model.whole import Model
from cutline.training.batches import Batches
from cutline.training.cross_entropy import CrossEntropy
from cutline.training.feeds import Feeds
from cutline.training.recipe import read_recipe
from cutline.training.self_critical import SelfCritical
from cutline.training.stepper import Stepper
from cutline.training.team import Team

# Each model's recipe, and the stages of it that are timed.
RECIPES = {"Built-in": ("builtin", ["images", "self_critical"]), "GRIT": ("grit", ["cross_entropy", "self_critical"])}


def time_captioning(name, folder, paths, options):
    preprocessing = ModelFolder(folder).config.backbone.preprocessing
    decoded = {path: to_pixels(path, preprocessing) for path in dict.fromkeys(paths)}
    pixels, compared = [decoded[path] for path in paths], list(decoded)[: options.compared]
    expected = texts(cutline.load(folder, precision="float32", device="cpu"), compared)
    for precision, accelerate in product(options.precision, options.accelerate):
        torch.compiler.reset()
        captioner = cutline.load(folder, precision=precision, device=options.device, accelerate=accelerate)
        first = seconds(texts, captioner, paths)  # It loads, captures and compiles for every shape that is timed.
        rates = [len(paths) / seconds(texts, captioner, images) for images in (pixels, paths)]
        latency = statistics.median([seconds(captioner.caption, pixels[0]) for _ in range(options.rounds + 1)][1:])
        differing = sum(ours != theirs for ours, theirs in zip(texts(captioner, compared), expected, strict=True))
        start_up = first - len(paths) / rates[1]
        figures = *(f"{rate:,.1f}" for rate in rates), f"{1000 * latency:,.1f}", f"{start_up:.1f}"
        row(name, precision, accelerate, *figures, f"{differing} of {len(compared)} ({differing / len(compared):.1%})")
        del captioner
        gc.collect()


def time_training(name, folder, records, options):
    recipe, stages = RECIPES[name]
    device = choose_device(options.device)
    for precision, title in product(options.precision, stages):
        model, dtype = Model.read(ModelFolder(folder)).to(device), getattr(torch, precision)
        stage = read_recipe(recipe, {}).stages[title]
        stage = msgspec.structs.replace(stage, min_steps=1000, batch_size=options.batch_size or stage.batch_size)
        feed = Feeds(model, device, dtype).of(records, stage)
        if stage.objective == "self_critical":
            objective = SelfCritical(model, records, feed, stage)
        else:
            objective = CrossEntropy(model, records, feed)
        batches = Batches(objective, stage.batch_size, stage.pass_size, [0])
        stepper = Stepper(model, stage, [batches], Team(device), dtype, [0])
        # Each step waits for the update before it, so that over several steps all the work is counted.
        times = [seconds(stepper, step) for step in range(options.rounds + 1)][1:]
        row(name, title, precision, batches.size, f"{1 / statistics.median(times):.2f}")
        del model, feed, objective, batches, stepper
        gc.collect()


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    add = parser.add_argument
    add("captions", type=Path)
    add("--grit", type=Path, metavar="FOLDER")
    add("--device", default="cuda")
    add("--precision", nargs="+", choices=["float32", "bfloat16"], default=["float32", "bfloat16"])
    add("--accelerate", nargs="+", choices=ACCELERATIONS, default=["off", "on"])
    count = partial(add, type=int, metavar="N")
    count("--images", default=4096, help="captioned in each timing; the data is repeated if need be")
    count("--compared", default=200, help="captions that are compared with the CPU's")
    count("--rounds", default=20, help="timed single images and training steps; the median is shown")
    count("--batch-size", help="captions in a training step; by default the recipe's")
    add("--only", choices=["captioning", "training"])
    options = parser.parse_args()

    try:
        device = choose_device(options.device)
    except cutline.CutlineError as error:
        parser.error(str(error))
    records = [record for record in read_annotations(options.captions) if record.image][: options.images]
    models = {"Built-in": None} | ({"GRIT": options.grit} if options.grit else {})
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}; {machine()}")
    print(f"torch {torch.__version__}, {options.images:,} images")
    if options.only != "training":
        rates = "Images/s from pixels", "Images/s from JPEGs"
        heading("Model", "Precision", "Accelerate", *rates, "One image, ms", "Start-up, s", "Unlike the CPU's")
        paths = [record.image for record in islice(cycle(records), options.images)]
        for name, folder in models.items():
            time_captioning(name, folder, paths, options)
    if options.only != "captioning":
        heading("Model", "Stage", "Precision", "Images in a step", "Steps/s")
        with tempfile.TemporaryDirectory() as cache:
            os.environ["CUTLINE_CACHE"] = cache  # For the features of a frozen backbone.
            for name, folder in models.items():
                time_training(name, folder, records, options)


if __name__ == "__main__":
    main()
