"""A stand-in plays Java and the jar, since CoreNLP is not available to the tests."""

import os
import sys

import pytest

import cutline
from cutline.errors import CutlineError

pytestmark = pytest.mark.skipif(os.name == "nt", reason="the stand-in is a script with a #! line")

# It gives each caption the share of its words that the first reference has, and answers in reverse order.
STAND_IN = """
import json, os, sys
if sys.argv[1] == "-version":
    sys.exit(print(f'openjdk version "{os.environ["STAND_IN_VERSION"]}"', file=sys.stderr))
assert os.path.samefile(os.path.dirname(sys.argv[3]), ".")
items = json.load(open(sys.argv[4]))
if items[0]["test"] == "crash":
    sys.exit("OutOfMemoryError")
def share(item):
    words = item["test"].split()
    return sum(word in item["refs"][0].split() for word in words) / len(words) if words else None
items = [item for item in items if item["test"] != "skip"]
scores = [{"image_id": item["image_id"], "scores": {"All": {"f": share(item)}}} for item in items]
json.dump(scores[::-1], open(sys.argv[sys.argv.index("-out") + 1], "w"))
"""


@pytest.fixture
def jar(tmp_path, monkeypatch):
    home = tmp_path / "with a space"
    (home / "lib").mkdir(parents=True)
    for name in ("spice-1.0.jar", "lib/stanford-corenlp-3.6.0.jar", "lib/stanford-corenlp-3.6.0-models.jar"):
        (home / name).touch()
    (home / "stand_in.py").write_text(STAND_IN)
    (home / "java").write_text(f'#!/bin/sh\nexec "{sys.executable}" "{home}/stand_in.py" "$@"\n')
    (home / "java").chmod(0o755)
    monkeypatch.setenv("PATH", str(home))
    monkeypatch.setenv("STAND_IN_VERSION", "1.8.0_402")
    return home / "spice-1.0.jar"


def test_scores_are_joined_on_the_image(jar, references):
    report = cutline.score({4: "Pasta!", 1: "a HERON eats fish", 2: ""}, references, metrics="spice", spice_jar=jar)
    assert report.per_image["spice"].tolist() == [100, 50, 0]
    assert report.scores == {"spice": 50}


@pytest.mark.parametrize(("caption", "message"), [("crash", "OutOfMemoryError"), ("skip", "for every caption")])
def test_a_failing_jar_is_reported(jar, references, caption, message):
    with pytest.raises(CutlineError, match=message):
        cutline.score({1: caption, 2: "a kite"}, references, metrics="spice", spice_jar=jar)


def test_everything_missing_is_named(jar, candidates, references, monkeypatch):
    monkeypatch.setenv("STAND_IN_VERSION", "17.0.15")
    (jar.parent / "lib/stanford-corenlp-3.6.0-models.jar").unlink()
    with pytest.raises(CutlineError, match=r"Java 8 to 14 .*found Java 17\); stanford-corenlp-3\.6\.0-models\.jar in"):
        cutline.score(candidates, references, metrics="spice", spice_jar=jar)
    monkeypatch.setenv("PATH", "")
    with pytest.raises(CutlineError, match=r"found none.*other\.jar"):
        cutline.score(candidates, references, metrics="spice", spice_jar=jar.with_name("other.jar"))
