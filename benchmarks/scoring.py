"""Compare `cutline score` and the training reward with pycocoevalcap, and print Markdown tables.

    python benchmarks/scoring.py RESULTS.json REFERENCES.json

Both files are in COCO format. It needs the dev extra, and Java for pycocoevalcap.
"""

import argparse
import json
import os
import random
import statistics
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
from measuring import CUTLINE, heading, machine, peak_megabytes, row, seconds, side_by_side, timed
from pycocoevalcap.cider.cider_scorer import CiderScorer

import cutline
from cutline.metrics.reward import CiderReward
from cutline.metrics.text.ptb import tokenize

# What COCOEvalCap.evaluate does, without SPICE. The last line of output holds the scores.
PEER = """
import json, sys
from pycocotools.coco import COCO
from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer
from pycocoevalcap.bleu.bleu import Bleu
from pycocoevalcap.cider.cider import Cider
from pycocoevalcap.meteor.meteor import Meteor
from pycocoevalcap.rouge.rouge import Rouge

coco = COCO(sys.argv[2])
results = coco.loadRes(sys.argv[1])
ids = results.getImgIds()
references = PTBTokenizer().tokenize({id: coco.imgToAnns[id] for id in ids})
candidates = PTBTokenizer().tokenize({id: results.imgToAnns[id] for id in ids})
scorers = {"bleu": Bleu, "meteor": Meteor, "rouge_l": Rouge, "cider": Cider}
scores = {name: scorers[name]().compute_score(references, candidates)[0] for name in sys.argv[3].split(",")}
scores.update(zip(["bleu1", "bleu2", "bleu3", "bleu4"], scores.pop("bleu")))
print(json.dumps(scores))
"""
ALL_METRICS = "bleu,meteor,rouge_l,cider"
METRIC_SETS = {"with METEOR": ALL_METRICS, "without METEOR": "bleu,rouge_l,cider"}
REWARD_IMAGES, REWARD_SAMPLES = 50, 5


def cutline_command(results, references, metrics):
    return [*CUTLINE, "score", results, "--references", references, "--metrics", metrics, "--json"]


def compare_commands(results, references, runs):
    heading("Metrics", "pycocoevalcap", "cutline", "Speed-up", "Its memory", "Our memory", "Largest difference")
    for title, metrics in METRIC_SETS.items():
        commands = (
            [sys.executable, "-c", PEER, results, references, metrics],
            cutline_command(results, references, metrics),
        )
        timed(commands[1])  # Builds METEOR's index. The memory runs warm the other caches.
        their_memory, our_memory = map(peak_megabytes, commands)
        theirs, ours = zip(*([timed(command) for command in commands] for _ in range(runs)), strict=True)
        their_time, our_time = (statistics.median(taken for taken, _ in side) for side in (theirs, ours))
        expected, scores = json.loads(theirs[0][1].splitlines()[-1]), json.loads(ours[0][1])["scores"]
        difference = max(abs(scores[name] / 100 - expected[name]) for name in expected)
        memory = f"{their_memory:,.0f} MB", f"{our_memory:,.0f} MB ({our_memory / their_memory:.0%})"
        row(title, *side_by_side(their_time, our_time), *memory, f"{difference:.0e}")


def measure_growth(candidates, references, folder):
    """Larger sets repeat the images, each copy with a word moved in every caption so that it brings new n-grams."""
    generator = random.Random(0)

    def varied(caption, copy):
        words = caption.split()
        if copy and words:
            words.insert(generator.randrange(len(words)), words.pop(generator.randrange(len(words))))
        return " ".join(words)

    heading("Images", "Time with METEOR", "Per 1,000 images", "Memory")
    for copies in (1, 2, 5, 10):
        images = [(id, copy, f"{id}-{copy}") for copy in range(copies) for id in candidates]
        results = [{"image_id": name, "caption": varied(candidates[id], copy)} for id, copy, name in images]
        captions = [{"image_id": name, "caption": varied(t, copy)} for id, copy, name in images for t in references[id]]
        (folder / "results.json").write_text(json.dumps(results))
        (folder / "references.json").write_text(json.dumps({"annotations": captions}))
        command = cutline_command(folder / "results.json", folder / "references.json", ALL_METRICS)
        memory, taken = peak_megabytes(command), timed(command)[0]
        row(f"{len(images):,}", f"{taken:.2f} s", f"{taken / len(images) * 1000:.3f} s", f"{memory:,.0f} MB")


def compare_rewards(candidates, references):
    """cutline tokenizes the samples on the clock; the peer is handed tokenized text."""
    generator = random.Random(0)
    texts, references = list(candidates.values()), [references[id] for id in candidates]
    reward, ours, theirs = CiderReward(references), [], []
    for _ in range(30):
        images = generator.sample(range(len(texts)), REWARD_IMAGES)
        samples = [[texts[image], *generator.sample(texts, REWARD_SAMPLES - 1)] for image in images]
        tokenized = [
            (" ".join(tokenize(sample)), [" ".join(tokenize(text)) for text in references[image]])
            for image, own in zip(images, samples, strict=True)
            for sample in own
        ]
        start = time.perf_counter()
        reward(images, samples, np.ones((REWARD_IMAGES, REWARD_SAMPLES), bool))
        ours.append(time.perf_counter() - start)
        start = time.perf_counter()
        scorer = CiderScorer(n=4, sigma=6.0)
        for pair in tokenized:
            scorer += pair
        scorer.compute_score()
        theirs.append(time.perf_counter() - start)
    heading("Reward", "CiderScorer", "CiderReward", "Speed-up")
    times = (1000 * statistics.median(side) for side in (theirs, ours))
    row(f"{REWARD_IMAGES} images, {REWARD_SAMPLES} samples each", *side_by_side(*times, unit="ms"))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("results", type=Path)
    parser.add_argument("references", type=Path)
    parser.add_argument("--runs", type=int, default=5, help="timed runs of each command; the median is shown")
    arguments = parser.parse_args()
    candidates = {item["image_id"]: item["caption"] for item in json.loads(arguments.results.read_bytes())}
    references = {}
    for item in json.loads(arguments.references.read_bytes())["annotations"]:
        references.setdefault(item["image_id"], []).append(item["caption"])

    print(f"{machine()}, numpy {np.__version__}; {len(candidates):,} images")
    with tempfile.TemporaryDirectory() as folder:
        # Both programs run from compiled bytecode, as after an ordinary pip install.
        os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
        os.environ["PYTHONPYCACHEPREFIX"] = folder
        compare_commands(arguments.results, arguments.references, arguments.runs)
        calls = [seconds(cutline.score, candidates, references) for _ in range(arguments.runs + 1)]
        print(f"\n`cutline.score`, with METEOR: {calls[0]:.2f} s at first, then {statistics.median(calls[1:]):.2f} s.")
        measure_growth(candidates, references, Path(folder))
    compare_rewards(candidates, references)


if __name__ == "__main__":
    main()
