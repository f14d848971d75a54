import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

collect_ignore_glob = [] if hasattr(os, "fork") else ["test_*.py"]

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220)}


@pytest.fixture(autouse=True)
def small_project(tmp_path, monkeypatch):
    """An empty cache, nine pictures in `photos`, and their captions in `walls.csv`."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "cache"))
    Path("photos").mkdir()
    random, rows = np.random.default_rng(0), ["image,caption"]
    for index, name in enumerate([*COLOURS] * 3):
        pixels = (COLOURS[name] + random.integers(-20, 20, (24, 32, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(f"photos/{index}.png")
        rows.append(f"photos/{index}.png,A {name} wall.")
    Path("walls.csv").write_text("\n".join(rows))
