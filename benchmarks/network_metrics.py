"""Time CLIPScore beside a plain open_clip loop, and BERTScore beside its authors' package.

python benchmarks/network_metrics.py CAPTIONS.json

Each image's first caption is scored against its others. Every call loads its network.
"""

import argparse
import json
import sys
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import peer_metrics
from measuring import CUTLINE, clocked, heading, machine, row, side_by_side, timed, write_table

import cutline
from cutline.data.annotations import read_annotations


def in_python(metric, images, candidates, references):
    by_id = (dict(enumerate(values)) for values in (candidates, references))
    options = {"images": dict(enumerate(images)), "bert_model": peer_metrics.BERT, "device": "cpu"}
    return cutline.score(*by_id, metrics=metric, **options)[metric]


def compare(metric, records, rounds, scratch):
    inputs = zip(*((str(each.image.resolve()), each.captions[0], each.captions[1:]) for each in records), strict=True)
    images, candidates, references = map(list, inputs)
    (scratch / "peer.json").write_text(json.dumps([images, candidates, references]))
    results = write_table([replace(each, captions=each.captions[:1]) for each in records], scratch / "results.csv")
    others = write_table([replace(each, captions=each.captions[1:]) for each in records], scratch / "references.csv")
    command = [*CUTLINE, "score", results, "--references", others, "--metrics", metric, "--json", "--device", "cpu"]
    command += ["--bert-model", peer_metrics.BERT]
    ways = {
        "Python": (
            lambda: getattr(peer_metrics, metric)(images, candidates, references),
            lambda: in_python(metric, images, candidates, references),
        ),
        "command line": (
            lambda: float(timed([sys.executable, peer_metrics.__file__, metric, scratch / "peer.json"])[1]),
            lambda: json.loads(timed(command)[1])["scores"][metric],
        ),
    }
    for title, sides in ways.items():
        times, scores = np.median([[clocked(side) for side in sides] for _ in range(rounds)], axis=0).T
        row(f"`{metric}`, {len(records)} images, {title}", *side_by_side(*times), f"{np.ptp(scores):.0e}")


def main(captions, counts, rounds, scratch):
    records = read_annotations(captions)
    print(machine())
    heading("Metric", "Peer", "cutline", "Speed-up", "Difference")
    for metric in ("clip_score", "bert_score"):
        for way in (getattr(peer_metrics, metric), partial(in_python, metric)):  # Downloads and imports.
            way([records[0].image], ["A dog."], [["A cat."]])
        for count in counts:
            compare(metric, records[:count], rounds, scratch)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("captions", type=Path)
    parser.add_argument("--counts", type=int, nargs="+", default=[24, 240], help="images in a timed call")
    parser.add_argument("--rounds", type=int, default=1, help="timed rounds; the median is shown")
    with TemporaryDirectory() as scratch:
        main(**vars(parser.parse_args()), scratch=Path(scratch))
