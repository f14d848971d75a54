from pathlib import Path

import pytest


def sidecars():
    return {path.name: path.read_text(encoding="utf-8") for path in Path().rglob("*.txt")}


def test_sidecars_hold_the_bare_caption_and_keep_edits(photos, run):
    photos({"a.jpg": "A dog on a", "sub/b.v2.PNG": "A cat.", "c.jpg": "broken", "d.jpg": "A fox.", "d.txt": "Mine"})
    assert run(".", "--sidecar", "--top", "2").status == 1
    assert sidecars() == {"a.txt": "A dog on a\n", "b.v2.txt": "A cat.\n", "d.txt": "Mine"}

    photos({"a.txt": "Edited", "c.jpg": "A cow."})
    done = run(".", "--sidecar")
    assert (done.status, done.captioned, sidecars()["a.txt"]) == (0, ["c.jpg"], "Edited")
    run(".", "--sidecar", "--overwrite")
    assert (sidecars()["a.txt"], sidecars()["d.txt"]) == ("A dog on a\n", "A fox.\n")


@pytest.mark.parametrize("options", [[], ["--overwrite"]])
def test_a_clash_is_named_and_the_rest_captioned(photos, run, options):
    photos({"IMG_1.HEIC": "One.", "IMG_2.JPG": "Two.", "IMG_1.JPG": "Three."})
    done = run("--sidecar", *options, stdin=b"IMG_1.HEIC\nIMG_2.JPG\n./IMG_2.JPG\nIMG_1.JPG\n")
    assert (done.status, sidecars()) == (1, {"IMG_2.txt": "Two.\n"})
    assert "IMG_1.HEIC: would share IMG_1.txt with IMG_1.JPG" in done.err
    assert "1 captioned, 1 already done, 2 failed" in done.err


def test_a_clash_with_an_earlier_run_is_named(photos, run):
    photos({"IMG_1.HEIC": "One.", "IMG_1.JPG": "Two."})
    assert run("IMG_1.JPG", "--sidecar").status == 0
    assert "would share IMG_1.txt with IMG_1.JPG" in run("IMG_1.HEIC", "--sidecar").err
    assert sidecars() == {"IMG_1.txt": "Two.\n"}


@pytest.mark.parametrize("ignores_case", [False, True])
def test_letter_case_clashes_only_where_the_disk_ignores_it(photos, run, monkeypatch, ignores_case):
    monkeypatch.setattr("cutline.batch.names._disk_ignores_case", lambda path: ignores_case)
    photos({"IMG.HEIC": "One.", "img.jpg": "Two."})
    assert ("would share" in run(".", "--sidecar").err) == ignores_case


def test_camera_raw_beside_its_jpeg_is_no_clash(photos, run):
    photos({"a.CR2": "broken", "a.jpg": "A dog."})
    assert "1 captioned, 1 failed" in run(".", "--sidecar").err


def test_another_model_is_refused_before_anything_is_written(photos, run):
    photos({"z/a.jpg": "A dog."})
    run(".", "--sidecar")
    photos({"b.jpg": "A cat.", "z/c.jpg": "A cow."})
    done = run("b.jpg", "z/c.jpg", "--sidecar", "--model", "birds")
    assert (done.status, sidecars()) == (1, {"a.txt": "A dog.\n"})
    assert "another model" in done.err
    assert run(".", "--sidecar", "--model", "birds", "--overwrite").status == 0
    assert run(".", "--sidecar", "--model", "birds").status == 0
    assert run(".", "--sidecar").status == 1


def test_sidecars_and_an_output_each_get_what_they_lack(photos, run):
    photos({"a.jpg": "A dog.", "a.txt": "Mine", "b.jpg": "A cat.", "b.png": "A cow.", "out.jpg": "A fox."})
    done = run(".", "--sidecar", "-o", "out.txt")
    assert "is the --output file" in done.err
    assert sidecars() == {"a.txt": "Mine", "out.txt": "a.jpg\tA dog.\nb.jpg\tA cat.\nb.png\tA cow.\nout.jpg\tA fox.\n"}


def test_a_sidecar_that_cannot_be_written_fails_alone(photos, run):
    photos({"a.jpg": "A dog.", "a.txt/keep": "", "b.jpg": "A cat.", "image.txt": "An image by another name."})
    done = run("a.jpg", "b.jpg", "image.txt", "--sidecar", "--overwrite")
    assert "a.jpg: cannot write a.txt" in done.err
    assert "1 captioned, 2 failed" in done.err
    assert Path("image.txt").read_text() == "An image by another name."
