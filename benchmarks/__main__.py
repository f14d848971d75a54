"""Run every benchmark, each in a process of its own, and print their Markdown tables. It needs the dev extra.

python benchmarks DATA [--only PART...]

DATA is the tests' data folder, the one that CUTLINE_TEST_DATA names. Each part is also a script, for your files.
"""

import argparse
import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from measuring import CUTLINE, linked

HERE = Path(__file__).parent
PARTS = ["products", "captioning", "serving", "bulk", "grit", "training", "fine_tuning", "comparing"]
PARTS += ["scoring", "network_metrics", "gpu"]


def arguments_of(part, data, scratch):
    photos, coco, flickr = data / "data/photos", data / "data/coco", data / "data/flickr8k/subset"
    checkpoint, vocabulary = scratch / "grit.pth", data / "grit/vocab.json"
    if part in ("grit", "gpu") and not checkpoint.exists():  # Stand-in weights, in the published files' layout.
        subprocess.run([sys.executable, data / "grit/make_checkpoint.py", checkpoint, "--seed", "1"], check=True)
    if part == "bulk":
        return [linked(sorted((coco / "images").iterdir())[:500], scratch / "bulk")]
    if part == "gpu":
        importing = ["import", checkpoint, "--vocab", vocabulary, "--output", scratch / "grit"]
        subprocess.run([*CUTLINE, *importing], check=True)
    return {
        "products": [],
        "captioning": [photos, coco / "captions_train.json"],
        "serving": [photos],
        "grit": [checkpoint, vocabulary, photos],
        "training": [coco / "captions_train.json"],
        "fine_tuning": [flickr / "Flickr8k.token.txt", flickr / "flickr8kzhc.caption.txt"],
        "scoring": [data / f"metrics/karpathy_test_{name}.json" for name in ("results_show_and_tell", "references")],
        "comparing": [coco / "captions_train.json"],
        "network_metrics": [coco / "captions_val.json"],
        "gpu": [coco / "captions_val.json", "--grit", scratch / "grit"],
    }[part]


def main(data, only, scratch):
    # Every program runs from compiled bytecode, as after an ordinary pip install.
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
    failed = []
    for part in only:
        print(f"\n## {part}\n", flush=True)
        if subprocess.run([sys.executable, HERE / f"{part}.py", *arguments_of(part, data, scratch)]).returncode:
            failed.append(part)
    return f"failed: {', '.join(failed)}" if failed else 0


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    usual = [part for part in PARTS if part != "gpu" or torch.cuda.is_available()]
    parser.add_argument("--only", nargs="+", choices=PARTS, default=usual, metavar="PART", help=", ".join(PARTS))
    with TemporaryDirectory() as scratch:
        sys.exit(main(**vars(parser.parse_args()), scratch=Path(scratch)))
