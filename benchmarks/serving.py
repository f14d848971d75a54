"""Watch the memory and the answers of `cutline serve` under concurrent clients.

python benchmarks/serving.py PHOTOS

PHOTOS is a folder, whose photos are used in turn, with one that is cut in half.
"""

import argparse
from itertools import cycle, islice
from pathlib import Path

from interfaces import ask, server
from measuring import heading, machine, row

from cutline.data.image_files import find_images


def main(photos, requests):
    images = [photo.read_bytes() for photo in islice(find_images(photos), requests)]
    images.insert(0, images[0][: len(images[0]) // 2])
    print(machine())
    with server() as (process, port):
        alone = ask(port, images, clients=1)
        heading("Requests", "Server's memory", "Equal to the one-at-a-time answer")
        step, same, cases = requests // 10, 0, cycle(zip(images, alone, strict=True))
        for done in range(step, requests + 1, step):
            sent, expected = zip(*islice(cases, step), strict=True)
            same += sum(ours == theirs for ours, theirs in zip(ask(port, sent), expected, strict=True))
            row(f"{done:,}", f"{process.memory_info().rss / 1e6:,.0f} MB", f"{same:,}")
    print(f"\nOne upload in {len(alone):,} was cut in half. Its answer: {alone[0]}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("photos", type=Path)
    parser.add_argument("--requests", type=int, default=2000)
    main(**vars(parser.parse_args()))
