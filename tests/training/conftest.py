import csv
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import cutline

COLOURS = {"red": (220, 30, 30), "green": (30, 200, 30), "blue": (30, 30, 220), "yellow": (230, 230, 20)}


@pytest.fixture(scope="session")
def tiny_recipe():
    return Path(__file__).with_name("tiny.toml")


@pytest.fixture(scope="session")
def walls(tmp_path_factory):
    """A CSV of twenty noisy one-colour pictures, each with two captions that name the colour."""
    folder, random = tmp_path_factory.mktemp("walls"), np.random.default_rng(0)
    rows = [("image", "caption")]
    for index, name in enumerate([*COLOURS] * 5):
        pixels = (COLOURS[name] + random.integers(-20, 20, (24, 32, 3))).astype(np.uint8)
        Image.fromarray(pixels).save(folder / f"{name}{index}.png")
        rows += [(f"{name}{index}.png", f"A {name} wall."), (f"{name}{index}.png", f"A {name} wall, painted.")]
    with (folder / "walls.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "walls.csv"


@pytest.fixture(scope="session")
def train_tiny(walls, tiny_recipe):
    def train(output, settings=None, data=walls, **options):
        return cutline.train(data, output=output, settings=settings, **{"recipe": tiny_recipe} | options)

    return train


@pytest.fixture(scope="session")
def trained(train_tiny, tmp_path_factory):
    """The summary of an unbroken run of the tiny recipe. Tests must not change its folder."""
    return train_tiny(tmp_path_factory.mktemp("trained") / "model")
