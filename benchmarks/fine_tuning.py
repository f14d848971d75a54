"""Run the default fine-tuning on a Flickr8k-style data set's train part alone, and score it on the dev and test parts.

    python benchmarks/fine_tuning.py TOKEN_FILE [TOKEN_FILE ...]

It starts from an empty cache, and prints a Markdown table. It needs the dev extra.
"""

import argparse
import csv
import os
import tempfile
from pathlib import Path

import numpy as np
from measuring import CUTLINE, machine, timed

import cutline
from cutline.data.annotations import read_annotations
from cutline.data.splits import select_split
from cutline.metrics.reward import CiderReward


def ciders(captions, records):
    references = {index: record.captions for index, record in enumerate(records)}
    return cutline.score(dict(enumerate(captions)), references, metrics="cider").per_image["cider"]


def best_constant(train, held_out):
    """The score of whichever training caption does best when it is given to every held-out image."""
    texts = [caption for record in train for caption in record.captions]
    reward = CiderReward([record.captions for record in held_out], count_end=False)
    means = reward(range(len(held_out)), [texts] * len(held_out), np.ones((len(held_out), len(texts)), bool)).mean(
        axis=0
    )
    return ciders([texts[means.argmax()]] * len(held_out), held_out).mean()


def measure(path, folder):
    records, random = read_annotations(path), np.random.default_rng(0)
    train, held_out = select_split(records, "train")[0], select_split(records, "val,test")[0]
    with (folder / "train.csv").open("w", newline="", encoding="utf-8") as file:
        rows = [(record.image.resolve(), caption) for record in train for caption in record.captions]
        csv.writer(file).writerows([("image", "caption"), *rows])
    os.environ["CUTLINE_CACHE"] = str(folder / "cache")
    seconds, _ = timed([*CUTLINE, "train", folder / "train.csv", "--output", folder / "model"])

    old, new = (
        [result.text for result in cutline.load(model).caption_many(record.image for record in held_out)]
        for model in (None, folder / "model")
    )
    before, after = ciders(old, held_out), ciders(new, held_out)
    low, high = np.quantile(random.choice(after - before, (10_000, len(held_out))).mean(axis=1), [0.025, 0.975])
    shuffled = np.mean([ciders(random.permutation(new).tolist(), held_out).mean() for _ in range(100)])
    print(
        f"| `{path.name}` | {len(train)}, {len(held_out)} | {seconds:.0f} s | {before.mean():.1f} | {after.mean():.1f} "
        f"| {(after - before).mean():+.1f} ({low:+.1f} to {high:+.1f}) | {best_constant(train, held_out):.1f} "
        f"| {shuffled:.1f} |"
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("token_files", type=Path, nargs="+")
    paths = parser.parse_args().token_files
    print(machine(), end="\n\n")
    print(
        "| Captions | Images trained, scored | Time | Built-in | Fine-tuned | Gain (95%) | Best constant | Shuffled |"
    )
    print("|---" * 8 + "|")
    for path in paths:
        with tempfile.TemporaryDirectory() as folder:
            measure(path, Path(folder))


if __name__ == "__main__":
    main()
