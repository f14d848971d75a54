"""Time the built-in model through each interface beside ViT-GPT2, files in and text out.

python benchmarks/captioning.py PHOTOS CAPTIONS.json

PHOTOS is a small folder of photos, and CAPTIONS.json a data set of many images.
"""

import argparse
import statistics
import sys
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import vit_gpt2
from interfaces import answers, caption_command, server, time_first_caption
from measuring import CUTLINE, heading, linked, machine, peak_megabytes, row, seconds, texts, timed, write_table
from PIL import Image
from products import operations, product_rates

import cutline
from cutline.data.annotations import read_annotations
from cutline.data.image_files import find_images
from cutline.folder.model_folder import ModelFolder
from cutline.model.whole import Model

PEER_IMAGES = 24  # The peer's rate does not depend on how many there are.


def milliseconds_each(jobs, rounds):
    """For jobs that are each a function and its images, the median over rounds in which they take turns."""
    times = [[seconds(function, paths) / len(paths) for function, paths in jobs] for _ in range(rounds)]
    return 1000 * np.median(times, axis=0)


def compare_interfaces(inputs, peer, rounds, scratch):
    captioner = cutline.load(device="cpu")
    heading("ms per image", "ViT-GPT2", "Python", "HTTP", "Command line, start-up included")
    with server() as (_, port):
        for title, paths in inputs.items():
            command = caption_command(linked(paths, scratch / title))
            ways = [partial(texts, captioner), partial(answers, port), lambda _, command=command: timed(command)]
            for way in (peer, *ways[:2]):
                way(paths[:4])  # Enough to start batches side by side.
            jobs = [(peer, paths[:PEER_IMAGES]), *((way, paths) for way in ways)]
            theirs, *ours = milliseconds_each(jobs, rounds if len(paths) < 100 else 1)
            row(title, f"{theirs:.0f}", *(f"{time:.1f} ({theirs / time:.1f}x)" for time in ours))


def compare_settings(photos, peer, rounds):
    default, exact = (cutline.load(precision=precision, device="cpu") for precision in ("auto", "float32"))
    ways = {
        "ViT-GPT2": (peer, None),
        f"cutline, {default.precision}": (partial(texts, default), "int8"),
        "Beam 5": (partial(texts, default, beam=5), "int8"),
        "One `caption` call at a time": (lambda paths: list(map(default.caption, paths)), "int8"),
        "`float32`": (partial(texts, exact), "float32"),
    }
    for way, _ in ways.values():
        way(photos[:4])
    times = milliseconds_each([(way, photos) for way, _ in ways.values()], rounds)
    work, rates = operations(Model.read(ModelFolder(None)).backbone), product_rates()
    heading(f"Python, {len(photos)} photos", "ms per image", "Against ViT-GPT2", "Of the machine's product rate")
    for (title, (_, precision)), time in zip(ways.items(), times, strict=True):
        share = f"{1000 * work / rates[precision] / time:.0%}" if precision else ""
        row(title, f"{time:.1f}", f"{times[0] / time:.1f}x", share)
    print(f"\nThe backbone has {work / 1e9:.1f} billion operations an image.")


def compare_commands(records, scratch):
    """The other commands and options that caption, beside the plain one."""
    paths, export = [record.image for record in records], scratch / "export"
    table = write_table(records, scratch / "captions.csv")
    exporting = timed([*CUTLINE, "export", "--output", export])[0]
    options = {
        "`caption`": [],
        "`--sidecar`": ["--sidecar"],
        "`--xmp`": ["--xmp"],
        "`--top 3`": ["--top", "3", "--format", "jsonl"],
        "An ensemble of two": ["--model", "builtin"] * 2,
        "An export, in int8": ["--model", export, "--precision", "int8"],
    }
    timed(caption_command(paths[0], *options["An export, in int8"]))
    commands = {title: caption_command(linked(paths, scratch / title), *more) for title, more in options.items()}
    commands["`evaluate`"] = [*CUTLINE, "evaluate", table, "--device", "cpu", "--metrics", "cider"]
    times = {title: timed(command)[0] for title, command in commands.items()}
    heading(f"Command line, {len(paths)} images", "Seconds", "Of the first row")
    for title, time in times.items():
        row(title, f"{time:.1f}", f"{time / times['`caption`']:.2f}")
    print(f"\n`cutline export` takes {exporting:.1f} s.")


def measure_memory(images, scratch):
    heading("Command line", "Peak memory")
    for count in (len(images) // 10, len(images)):
        command = caption_command(linked(images[:count], scratch / str(count)), "--output", scratch / f"{count}.jsonl")
        row(f"{count:,} images", f"{peak_megabytes(command, interval=0.1):,.0f} MB")


def enlarged(photos, folder, suffix, **options):
    """12-megapixel copies, with grain so that they are as large to store and slow to decode as a phone's."""
    paths = [folder / f"{photo.stem}{suffix}" for photo in photos]
    for photo, path in zip(photos, paths, strict=True):
        image = Image.open(photo).convert("RGB")
        size = [round(side * (12e6 / image.width / image.height) ** 0.5) for side in image.size]
        grain = np.random.default_rng(0).integers(-6, 7, (size[1], size[0], 1), np.int16)
        Image.fromarray((np.asarray(image.resize(size)) + grain).clip(0, 255).astype(np.uint8)).save(path, **options)
    return paths


def main(photos, captions, images, rounds, only, scratch):
    photos, records = list(find_images(photos)), read_annotations(captions)[:images]
    many, saved_peer = [record.image for record in records], vit_gpt2.save(scratch / "peer")
    peer = vit_gpt2.load(saved_peer)
    print(machine())
    if "settings" in only:
        compare_settings(photos, peer, rounds)
    if "interfaces" in only:
        heics = enlarged(photos[:2], scratch, ".heic", quality=40, enc_params={"preset": "ultrafast"})
        inputs = {
            "One photo": photos[:1],
            f"{len(photos)} photos": photos,
            f"{len(many):,} small images": many,
            "12-megapixel JPEG": enlarged(photos[:16], scratch, ".jpg", quality=92),
            "12-megapixel HEIC": heics * 4,
        }
        compare_interfaces(inputs, peer, rounds, scratch)
    if "start" in only:
        time_first_caption(photos[0])
        command = [sys.executable, vit_gpt2.__file__, saved_peer, photos[0]]
        row("ViT-GPT2", "", f"{statistics.median(timed(command)[0] for _ in range(3)):.2f} s")
    if "commands" in only:
        compare_commands(records[:100], scratch)
    if "memory" in only:
        measure_memory(many, scratch)


if __name__ == "__main__":
    tables = ["settings", "interfaces", "start", "commands", "memory"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--images", type=int, default=2000, help="taken from the data set")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds of the small inputs; the median is shown")
    parser.add_argument("--only", nargs="+", choices=tables, default=tables)
    with TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), scratch=Path(scratch))
