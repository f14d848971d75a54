"""Inputs that once crashed a reader, stalled it, or gave a wrong record."""

import io
import json
import time
import zipfile

import numpy as np
import pytest
import readers

from cutline.data.annotations import read_annotations
from cutline.data.annotations.image_lists import read_image_list
from cutline.data.boxes.collecting import Reading
from cutline.data.boxes.formats import read_boxes
from cutline.data.results import match_results, read_results
from cutline.errors import CutlineError


@pytest.fixture
def write(tmp_path):
    def write(name, content):
        path = readers.lay_out(tmp_path / "set") / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return write


def edited(name, old, new):
    sound = readers.samples()[name][1].decode()
    assert old in sound
    return sound.replace(old, new)


def array(values):
    np.save(file := io.BytesIO(), values)
    return file.getvalue()


def workbook_with(row):
    file = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(readers.samples()["book.xlsx"][1])) as sound, zipfile.ZipFile(file, "w") as book:
        for name in sound.namelist():
            book.writestr(name, sound.read(name).replace(b"</sheetData>", row + b"</sheetData>"))
    return file.getvalue()


CAPTIONS_ALONE = {"annotations": [{"image_id": 1, "file_name": f"{n}.jpg", "caption": n} for n in "ab"]}
REFUSED = [
    ("map.json", '{"a.jpg": "One.", "a.jpg": "Two."}', "repeats 'a.jpg'"),
    ("results.json", '{"1": "One.", "2": "", "1": "Two."}', "repeats '1'"),
    ("karpathy.json", edited("karpathy.json", '"cocoid": 2', '"cocoid": 1'), "both a.jpg and b.jpg"),
    ("karpathy.json", edited("karpathy.json", '["a", "dog"]', '["a", ["dog"]]'), "expected text"),
    ("coco.json", json.dumps(CAPTIONS_ALONE), "both a.jpg and b.jpg"),
    ("bare.tsv", "a.jpg\t['One'], ['Two']\n", "expected text"),
    ("table.csv", f'image,caption,blob\na.jpg,"A dog","{"x" * 140_000}"\n', "line 2 has a cell over the limit"),
    ("book.xlsx", workbook_with(b'<row r="99999999999"/>'), "beyond the 1,048,576"),
    ("labels.json", f'{{"dog": "{"9" * 5000}"}}', "not a list of labels"),
    ("7.npy", array(np.full((2, 3), 1e300)), "too large for float32"),
    ("7.npy", array(np.full((2, 3), 1j)), "expected real numbers"),
    ("pairs.json", edited("pairs.json", '"!":2,', '"!":2000,'), "not numbered from 0"),
    ("words.json", edited("words.json", '"unk_token":"<unk>"', '"unk_token":"x"'), "unk_token"),
    ("words.json", json.dumps(json.loads(readers.samples()["words.json"][1]) | {"normalizer": None}), "normalizer"),
]


@pytest.mark.parametrize(("name", "content", "cause"), REFUSED, ids=[f"{name}: {cause}" for name, _, cause in REFUSED])
def test_refused_with_the_cause(write, name, content, cause):
    with pytest.raises(CutlineError, match=cause):
        readers.samples()[name][0](write(name, content))


STALLING = {
    "each line closes a quote and opens one": "image\tcaption\tb\tc\n" + 'a.jpg\tx"\tb"\t"c\n' * 10_000,
    "spaces after a caption's number": f'image_name|comment_number|comment\na.jpg|"1{" " * 60_000}x\ny"\n',
    "a path that keeps going up": f"image,caption\n{'../' * 20_000}a.jpg,A dog\n",
}


@pytest.mark.parametrize("fault", STALLING)
def test_time_is_not_quadratic(write, fault):
    path, start = write("table.txt", STALLING[fault]), time.thread_time()
    assert len(read_annotations(path)) == 1
    assert time.thread_time() - start < 2  # These take a twentieth of that, and took many times as long.


@pytest.mark.parametrize(("ours", "theirs"), [("7.0", "7"), ("7", "7.0"), ("7.0", "7.0")])
def test_a_whole_number_with_a_point_is_that_id(write, ours, theirs):
    records = read_annotations(write("references.csv", f"image_id,caption\n{theirs},a\n7.1,b\n"))
    path = write("results.csv", f"image_id,caption\n{ours},c\n7.1,d\n")
    assert match_results(read_results(path)[0], records, path, "references") == {theirs: "c", "7.1": "d"}


def test_true_is_not_the_id_1(write):
    listed, _ = read_image_list(write("list.json", edited("list.json", '"id": 2', '"id": true')))
    assert [one.id for one in listed] == [1, "True"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("instances.json", edited("instances.json", '"iscrowd": 0', '"iscrowd": 1.0')),
        ("bbox.csv", "ImageID;LabelName;XMin;XMax;YMin;YMax;IsGroupOf\na;/m/01;0,0625;0,5625;0,1667;0,6667;1\n"),
    ],
)
def test_boxes_as_pandas_and_spreadsheets_save_them(write, name, content):
    record = read_boxes([write(name, content)], Reading(None))[0]
    assert record.boxes.tolist() == [pytest.approx([1 / 16, 2 / 12, 9 / 16, 8 / 12], abs=1e-3)]
    assert record.crowd.tolist() == [True]
