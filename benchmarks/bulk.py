"""Time `cutline bulk` on a local Ray instance beside `cutline caption`, and print a Markdown table.

    python benchmarks/bulk.py IMAGES

IMAGES is a folder of readable images; thousands, or starting is most of the time. It needs the dev extra.
"""

import argparse
import json
import shutil
import tempfile
from importlib.metadata import version
from pathlib import Path

from measuring import CUTLINE, heading, machine, row, timed
from pyarrow import parquet

from cutline.data.image_files import find_images


def run(command, images, output):
    return timed([*CUTLINE, command, images, "--output", output, "--device", "cpu"])[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("images", type=Path)
    images = parser.parse_args().images.resolve()
    paths = list(find_images(images))
    print(f"{machine()}, Ray {version('ray')}, {len(paths):,} images")
    heading("Command", "One image, s", "All, s", "Images a second, less the start")
    with tempfile.TemporaryDirectory() as folder:
        scratch = Path(folder)
        (one := scratch / "one").mkdir()
        shutil.copy(paths[0], one)
        run("caption", one, "-")  # Fills the cache of engines.
        for command, output in (("caption", "rows.jsonl"), ("bulk", "rows")):
            start, whole = run(command, one, scratch / f"one-{output}"), run(command, images, scratch / output)
            rate = f"{(len(paths) - 1) / (whole - start):.1f}" if whole > start else "too few images"
            row(f"`cutline {command}`", f"{start:.1f}", f"{whole:.1f}", rate)
        plain = [json.loads(line) for line in (scratch / "rows.jsonl").read_bytes().splitlines()]
        rows = parquet.read_table(scratch / "rows").to_pylist()
    captions = {each["path"]: each["caption"] for each in rows}
    same = sum(captions.get(each["path"]) == each["caption"] for each in plain)
    print(f"\nBulk wrote {len(rows):,} rows for {len(captions):,} images; {same:,} captions equal the plain command's.")


if __name__ == "__main__":
    main()
