from pathlib import Path

import pytest

import cutline
from cutline.inference.results import Candidate, Caption, Failure


class ReadingCaptioner:
    """Its caption is the text in the file, and an empty file is a broken image."""

    fingerprint, precision, beam = "abc123", "int8", 3

    def __init__(self):
        self.options = None

    def caption_many(self, paths, **options):
        self.options = options
        for path in paths:
            text = Path(path).read_text()
            yield Caption(str(path), (Candidate(text, -1.0, False),)) if text else Failure(str(path), "not an image")


@pytest.fixture
def captioner(command, monkeypatch, candidates, references):
    rows = [f"{id}.jpg,{text},{'test' if id > 1 else 'train'}\n" for id, texts in references.items() for text in texts]
    Path("data.csv").write_text("image,caption,split\n" + "".join(rows))
    for id, text in candidates.items():
        Path(f"{id}.jpg").write_text(text)
    captioner = ReadingCaptioner()
    monkeypatch.setitem(vars(cutline), "load", lambda model, **options: captioner)
    return captioner


def test_the_test_split_is_captioned_and_scored(command, captioner, candidates, references):
    result = command("evaluate", "data.csv", "--json", "--beam", "2")
    assert result.status == 0
    assert "the test split: 3 images" in result.err
    assert result.json()["scores"] == cutline.score({id: candidates[id] for id in (2, 3, 4)}, references).scores
    assert result.json()["signature"].startswith("model:abc123|precision:int8|beam:2|split:test|images:3|")
    assert captioner.options == {"beam": 2, "no_repeat_ngram": 0, "collapse_repeats": False}


def test_a_broken_image_is_reported_and_the_rest_are_scored(command, captioner):
    Path("3.jpg").write_text("")
    result = command("evaluate", "data.csv", "--json", "--split", "all")
    assert result.status == 1
    assert "3.jpg: not an image" in result.err
    assert "images:3/4" in result.json()["signature"]


def test_what_cannot_work_is_refused_before_captioning(command, captioner):
    assert command("evaluate", "data.csv", "--language", "de", "--metrics", "meteor").status == 2
    for image in Path().glob("*.jpg"):
        image.unlink()
    result = command("evaluate", "data.csv")
    assert (result.status, captioner.options) == (1, None)
    assert "--images" in result.err


def test_a_report_is_written_on_request(command, captioner, candidates):
    assert (command("evaluate", "data.csv", "--report", "data.csv").status, captioner.options) == (2, None)
    summary = command("evaluate", "data.csv", "--report", "page.html", "--json", "--metrics", "cider").json()
    page = Path("page.html").read_text()
    assert "[{:.1f}, {:.1f}]".format(*summary["intervals"]["cider"]) in page
    assert sum(f"<bdi>{text}</bdi>" in page for text in candidates.values()) == 2  # The best and the worst of three.
