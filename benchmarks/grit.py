"""Time GRIT at 384x640 with beam 5, beside the yardstick for its authors' model.

python benchmarks/grit.py CHECKPOINT VOCABULARY PHOTOS

The authors' model needs a compiled extension. It was measured at 1.74 times the forward pass of timm's Swin-B alone.
"""

import argparse
import statistics
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import timm
import torch
from interfaces import answers, caption_command, server, time_first_caption
from measuring import CUTLINE, clocked, heading, machine, row, seconds, texts, timed
from PIL import Image
from products import operations, product_rates

import cutline
from cutline.folder.model_folder import ModelFolder
from cutline.inference.onnx_engine import OnnxEngine
from cutline.model.devices import autocast, fastest_dtype
from cutline.model.whole import Model
from cutline.search.beam import Search, beam_search

AUTHORS_OVER_SWIN = 1.74
PAPER_TOKENS = 20  # The paper times captions of this length.


def precisions():
    """Emulated bfloat16 would take minutes."""
    return ["float32", "int8"] + ["bfloat16"] * (fastest_dtype(torch.device("cpu")) == torch.bfloat16)


def compare_speeds(model, paths, rounds):
    swin = timm.create_model("swin_base_patch4_window12_384", img_size=(384, 640)).eval()
    captioners = {name: cutline.load(model, precision=name, device="cpu") for name in precisions()}
    with server("--model", model) as (_, port):
        jobs = {"The authors' model, by the yardstick": lambda paths: [swin(torch.ones(1, 3, 384, 640)) for _ in paths]}
        for name, captioner in captioners.items():
            jobs[f"Python, `{name}`, one call at a time"] = lambda paths, one=captioner.caption: list(map(one, paths))
            jobs[f"Python, `{name}`, many"] = partial(texts, captioner)
        jobs["HTTP, `float32`"] = partial(answers, port)
        for job in jobs.values():
            job(paths[:4])  # Enough to start batches side by side.
        times = np.median([[seconds(job, paths) / len(paths) for job in jobs.values()] for _ in range(rounds)], axis=0)
    times[0] *= AUTHORS_OVER_SWIN
    heading("After start-up", "ms per image", "Against the authors")
    for title, each in zip(jobs, times, strict=True):
        row(title, f"{1000 * each:.0f}", f"{times[0] / each:.1f}x")
    words = statistics.mean(len(text.split()) for text in texts(captioners["float32"], paths))
    print(f"\nA caption has {words:.1f} words.")


def split_time(folder, engines, pixels, batch_sizes):
    """As in section 4.7 of the paper. The end token is ruled out, so that every caption has the same length."""
    vocabulary = folder.vocabulary
    search = Search(
        start=vocabulary.start, end=vocabulary.end, banned=(vocabulary.end,), max_tokens=PAPER_TOKENS, beam=5
    )
    heading("ms per image, batch of", *(f"`{name}` {part}" for name in engines for part in ("features", "decoding")))
    for size in batch_sizes:
        times = []
        for engine in engines.values():
            features, begun = clocked(engine.begin, list(islice(cycle(pixels), size)))
            times += [features, seconds(beam_search, *begun, search)]
        row(size, *(f"{1000 * each / size:.0f}" for each in times))


def compare_features(backbone, engines, pixels):
    moved = {"int8": engines["int8"].features(pixels)}
    if "bfloat16" in precisions():
        with autocast(torch.device("cpu"), torch.bfloat16):
            moved["bfloat16"] = {
                name: part.float().numpy() for name, part in backbone(backbone.stacked(pixels)).items()
            }
    exact, streams = engines["float32"].features(pixels), ("grid", "region")
    heading("Features move from `float32`'s by", *streams)
    for name, found in moved.items():
        shares = (np.linalg.norm(found[stream] - exact[stream]) / np.linalg.norm(exact[stream]) for stream in streams)
        row(f"`{name}`", *(f"{share:.1%}" for share in shares))


@torch.inference_mode()
def main(checkpoint, vocabulary, photos, count, rounds, batch_sizes, only, scratch):
    model, paths = scratch / "model", [scratch / f"{number}.jpg" for number in range(count)]
    for source, path in zip(sorted(photos.glob("*.jpg")), paths, strict=False):
        Image.open(source).resize((640, 384)).save(path, quality=95)
    print(machine())
    importing = timed([*CUTLINE, "import", checkpoint, "--vocab", vocabulary, "--output", model])[0]
    compare_speeds(model, paths, rounds)
    if only == "speeds":
        return

    folder, pixels = ModelFolder(model), [np.asarray(Image.open(path)) for path in paths]
    engines = {name: OnnxEngine(folder, int8=name == "int8") for name in ("float32", "int8")}
    backbone = Model.read(folder).backbone
    compare_features(backbone, engines, pixels)
    split_time(folder, engines, pixels, batch_sizes)
    work = operations(backbone)
    print(
        f"\nThe features have {work / 1e9:.0f} billion operations an image, which at the machine's rate take", end=" "
    )
    print(" and ".join(f"{1000 * work / rate:.0f} ms in {name}" for name, rate in islice(product_rates().items(), 2)))

    time_first_caption(paths[0], model)
    heading("Command line", "Seconds")
    row("`import`", f"{importing:.1f}")
    row(f"`caption`, {count} photos", f"{timed(caption_command(*paths, '--model', model))[0]:.1f}")
    row(
        f"`detect`, {count} photos",
        f"{timed([*CUTLINE, 'detect', *paths, '--model', model, '--device', 'cpu'])[0]:.1f}",
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("checkpoint", "vocabulary", "photos"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--count", type=int, default=8, help="photos in a timed round")
    parser.add_argument("--rounds", type=int, default=3, help="timed rounds; the median is shown")
    parser.add_argument("--batch-sizes", type=int, nargs="+", default=[1, 4, 32])
    parser.add_argument("--only", choices=["speeds"], help="the first table alone")
    with TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), scratch=Path(scratch))
