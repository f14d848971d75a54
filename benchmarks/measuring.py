"""Clocks and gauges that the benchmarks share."""

import os
import platform
import re
import subprocess
import time
from contextlib import suppress
from pathlib import Path

import psutil


def machine():
    name = platform.processor()
    with suppress(OSError, TypeError):
        description = Path("/proc/cpuinfo").read_text()
        name = re.search(r"model name\s*: (.+)", description)[1]
        flags = [flag for flag in ("avx2", "avx512f", "avx512_vnni", "avx512_bf16") if f" {flag}" in description]
        name += f" ({', '.join(flags)})"
    return f"{name}, {os.cpu_count()} cores, Python {platform.python_version()}"


def seconds(function, *arguments):
    start = time.perf_counter()
    function(*arguments)
    return time.perf_counter() - start


def timed(command):
    start = time.perf_counter()
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    return time.perf_counter() - start, output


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
