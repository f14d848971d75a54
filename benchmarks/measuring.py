"""Clocks, gauges and tables that the benchmarks share."""

import csv
import os
import platform
import re
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import psutil
from numpy._core._multiarray_umath import __cpu_features__ as cpu_features

CUTLINE = [sys.executable, "-m", "cutline"]


def machine():
    name = platform.processor()
    with suppress(OSError, TypeError):
        name = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())[1]
    name += f" ({', '.join(flag for flag in ('AVX2', 'AVX512F', 'AVX512VNNI', 'ASIMDDP') if cpu_features.get(flag))})"
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def clocked(function, *arguments):
    """The seconds that a call takes, and its result."""
    start = time.perf_counter()
    result = function(*arguments)
    return time.perf_counter() - start, result


def seconds(function, *arguments):
    return clocked(function, *arguments)[0]


def timed(command):
    return clocked(lambda: subprocess.run(command, capture_output=True, text=True, check=True).stdout)


def peak_megabytes(command, interval=0.001):
    """The most resident memory that the process and its children held together."""
    process, peak = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL), 0
    while process.poll() is None:
        with suppress(psutil.Error):
            # A child that has not yet replaced its parent's program shares that memory.
            children = [child for child in process.children(recursive=True) if child.name() != process.name()]
            peak = max(peak, sum(member.memory_info().rss for member in [process, *children]))
        time.sleep(interval)
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, command)
    return peak / 1e6


def row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def heading(*cells):
    """Start a Markdown table."""
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def side_by_side(theirs, ours, unit="s"):
    """Cells for two times and their ratio."""
    return f"{theirs:.2f} {unit}", f"{ours:.2f} {unit}", f"{theirs / ours:.1f}x"


def write_table(records, path):
    """A data set as a CSV file, whose paths hold from anywhere."""
    with path.open("w", newline="", encoding="utf-8") as file:
        rows = [(record.image.resolve(), caption) for record in records for caption in record.captions]
        csv.writer(file).writerows([("image", "caption"), *rows])
    return path


def texts(captioner, images, **options):
    return [result.text for result in captioner.caption_many(images, **options)]


def linked(paths, folder):
    """A new folder of links to `paths`, in their order. A file that is named twice would be captioned once."""
    folder.mkdir()
    for number, path in enumerate(paths):
        (folder / f"{number:07}{path.suffix}").symlink_to(path.resolve())
    return folder


@contextmanager
def empty_cache():
    """For the processes started meanwhile. Downloads stay: they lie in the hub's own cache."""
    with TemporaryDirectory() as folder, patch.dict(os.environ, CUTLINE_CACHE=folder):
        yield
