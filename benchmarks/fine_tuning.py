"""Run the default fine-tuning on a Flickr8k-style data set's train part alone, and score it on the dev and test parts.

    python benchmarks/fine_tuning.py TOKEN_FILE [TOKEN_FILE ...]

The first file's train part is also cross-validated, which scores more images. Each run starts from an empty cache.
"""

import argparse
from itertools import chain, compress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from measuring import CUTLINE, empty_cache, heading, machine, row, texts, timed, write_table

import cutline
from cutline.data.annotations import read_annotations
from cutline.data.splits import select_split
from cutline.metrics.reward import CiderReward

FOLDS = 3


def ciders(captions, records):
    references = {index: record.captions for index, record in enumerate(records)}
    return cutline.score(dict(enumerate(captions)), references, metrics="cider").per_image["cider"]


def best_constant(train, held_out):
    """The score of whichever training caption does best when it is given to every held-out image."""
    known = [caption for record in train for caption in record.captions]
    reward = CiderReward([record.captions for record in held_out], count_end=False)
    rewards = reward(range(len(held_out)), [known] * len(held_out), np.ones((len(held_out), len(known)), bool))
    return ciders([known[rewards.mean(axis=0).argmax()]] * len(held_out), held_out).mean()


def fine_tuned(train, held_out):
    """The seconds that training takes, and its model's captions."""
    with TemporaryDirectory() as folder, empty_cache():
        table, model = write_table(train, Path(folder, "train.csv")), Path(folder, "model")
        seconds, _ = timed([*CUTLINE, "train", table, "--output", model])
        return seconds, texts(cutline.load(model), [record.image for record in held_out])


def measure(title, splits):
    """Each split is a run's training and held-out images. The held-out ones of all runs are scored together."""
    times, captions = zip(*(fine_tuned(*split) for split in splits), strict=True)
    new, held_out = list(chain(*captions)), [record for _, part in splits for record in part]
    old, random = texts(cutline.load(), [record.image for record in held_out]), np.random.default_rng(0)
    before, after = ciders(old, held_out), ciders(new, held_out)
    low, high = np.quantile(random.choice(after - before, (10_000, len(held_out))).mean(axis=1), [0.025, 0.975])
    shuffled = np.mean([ciders(random.permutation(new).tolist(), held_out).mean() for _ in range(100)])
    gain = f"{(after - before).mean():+.1f} ({low:+.1f} to {high:+.1f})"
    train = splits[0][0]
    scores = (f"{score:.1f}" for score in (before.mean(), after.mean(), best_constant(train, held_out), shuffled))
    row(title, f"{len(train)}, {len(held_out)}", f"{np.mean(times):.0f} s", *scores, gain)


def folds_of(records, count):
    folds = np.random.default_rng(0).permutation(len(records)) % count
    return [(list(compress(records, folds != fold)), list(compress(records, folds == fold))) for fold in range(count)]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("token_files", type=Path, nargs="+")
    paths = parser.parse_args().token_files
    print(machine())
    heading("Captions", "Trained, scored", "Time", "Built-in", "Fine-tuned", "Best constant", "Shuffled", "Gain (95%)")
    for path in paths:
        train, held_out = (select_split(read_annotations(path), split)[0] for split in ("train", "val,test"))
        measure(f"`{path.name}`", [(train, held_out)])
        if path == paths[0]:
            measure(f"{FOLDS} folds of its train part", folds_of(train, FOLDS))


if __name__ == "__main__":
    main()
