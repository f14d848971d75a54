"""Tables as people save them."""

import csv
import gzip
import io
import json
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from cutline.data.annotations import read_annotations
from cutline.data.spreadsheet import escape_cell
from cutline.data.tables import objects, read_table, sources
from cutline.errors import CutlineError

EXPECTED = {"a.jpg": ("A dog, running", "Größe 42"), "b.jpg": ("A cat",)}
CLEAN = 'image,caption\na.jpg,"A dog, running"\na.jpg,Größe 42\nb.jpg,A cat\n'
TABS = "a.jpg\tA dog, running\na.jpg\tGröße 42\nb.jpg\tA cat\n"
OBJECTS = [{"file_name": name, "text": text} for name, texts in EXPECTED.items() for text in texts]
SAME = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "windows": CLEAN.replace("\n", "\r\n"),
    "old mac": CLEAN.replace("\n", "\r"),
    "title": "Captions\nExported,2024-01-01\n,\n" + CLEAN,
    "group names": "Image,Text\n" + CLEAN,
    "blank rows": CLEAN.replace("\n", "\n \n,\n"),
    "trailing separators": CLEAN.replace("\n", ",\n"),
    "spaces": CLEAN.replace("g,", "g, ").replace("e,c", "e, c").replace("A dog,  ", "A dog, "),
    "unquoted comma": CLEAN.replace('"', ""),
    "unquoted comma before a column": "caption,image\nA dog, running,a.jpg\nGröße 42,a.jpg\nA cat,b.jpg",
    "semicolons": "sep=;\nFile Name;DESCRIPTION\n" + TABS.replace("\t", ";"),
    "pipes": "image_name| comment_number| comment\na.jpg| 0| A dog, running\na.jpg| 1   Größe 42\nb.jpg| 0| A cat",
    "product features": "image\tcaption\tfeatures\n" + TABS.replace("\n", "\twaterproof\n"),
    "no header": TABS,
    "no header, commas": "My photos\n" + TABS.replace("\t", ","),
    "unknown image column": "snapshot\tcaption\n" + TABS,
    "file names as ids": "image_id\tcaption\n" + TABS,
    "row ids": ',id,image,caption\n0,7,a.jpg,"A dog, running"\n1,8,./a.jpg,Größe 42\n2,9,b.jpg,A cat',
    "caption columns": 'image,caption_1,caption_2\na.jpg,"A dog, running",Größe 42\nb.jpg,A cat,',
    "listed": "image;captions\na.jpg;['A dog, running', 'Größe 42']\nb.jpg;[\"A cat\"]",
    "joined files": CLEAN.replace("b.jpg", "image,caption\nb.jpg"),
    "token file": TABS.replace("jpg", "jpg#0"),
    "token file from a spreadsheet": CLEAN.replace("jpg", "jpg#0").partition("\n")[2],
    "spaced token file": TABS.replace("jpg\t", "jpg#zhc#0 "),
    "jsonl": "\n\n".join(map(json.dumps, OBJECTS)),
    "json list": json.dumps(OBJECTS, indent=1),
    "json map": json.dumps(EXPECTED),
}
REFUSED = {
    "": "is empty",
    "image,caption\n": "holds no captions",
    "image,label\na.jpg,dog": "no caption column .found 'image', 'label'",
    "image,text,description\na.jpg,A dog,A pet": "could be in 'text' or 'description'",
    "Bild,Beschreibung\na.jpg,Ein Hund": "no caption column .found 'Bild', 'Beschreibung'",
    "a.jpg\nb.jpg,A cat": "no header that names captions",
    "image,caption\na.jpg,A dog,A pet": "line 2 has 3 cells for 2 columns",
    "image,caption,notes\na.jpg,A dog, running,": "line 2: the caption seems to run on",
    "image,caption_1,caption_2,caption_3\na.jpg,A dog, running": "line 2: the caption seems to run on",
    "image,caption" + ",x" * 5000: "limit of 5,000 columns",
    "image,caption,notes\na.jpg,A dog,big, old": "line 2 has 4 cells",
    'image,caption\na.jpg,"A dog\nb.jpg,A cat\n': "line 2: a quote .* is never closed",
    'image,caption\na.jpg,"A dog\nb.jpg,A nail of 5"\n': "line 2: a quote",
    "image,caption\na.jpg,A dog\nthat runs": "line 3 has no ','",
    "image,caption\na.jpg,A dog\n,A pet": "line 3 names no image",
    "image,caption\na.jpg,['A dog' 'A pet']": "line 2: cannot read this list",
    "image,caption,split\na.jpg,A dog,holdout": "line 2: the split 'holdout'",
    "image,caption,split\na.jpg,A dog,train\na.jpg,A pet,test": "line 3: a.jpg has the split 'test'",
    "image,image_id,caption\na.jpg,1,A dog\nb.jpg,1,A cat": "line 3: the id 1 belongs to another image",
    "a.jpg#zhc#0 狗\n猫": "line 2: expected a name",
    '{"image": "a.jpg", "caption": "A dog"}\n{"image": "b.jpg"': "line 2, column 18 is not valid JSON",
    '{"image": "a.jpg", "caption": {"en": "A dog"}}': "line 1: expected text",
    '{"name": "cutline", "licence": "MIT"}': "neither an image nor an image id",
    "[" * 100_000: "nests too deeply",
    CLEAN.encode("cp1252"): "not UTF-8 text: save it as UTF-8",
    CLEAN.encode("utf-16"): "not UTF-8",
    b"PAR1 cut short": "as a Parquet file",
    b"PK\x03\x04 cut short": "as an xlsx workbook",
}
reusing_fixtures = settings(suppress_health_check=[HealthCheck.function_scoped_fixture])


def captions_in(path):
    return {record.id: record.captions for record in read_annotations(path)}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_spelling_reads_as_the_clean_file(write, home, content):
    records = read_annotations(write("captions.dat", content))
    assert [(r.id, r.captions, r.image) for r in records] == [(k, v, home / k) for k, v in EXPECTED.items()]


@pytest.mark.parametrize(("content", "message"), REFUSED.items(), ids=range(len(REFUSED)))
def test_refusals_name_the_cause(write, content, message):
    with pytest.raises(CutlineError, match=message):
        read_annotations(write("captions.csv", content))


def test_rows_know_their_lines(write):
    path = write("a.csv", 'Title\n\nimage,caption\na.jpg,"two\nlines"\n\nb.jpg,"Stop" sign\n')
    assert [(row.number, *row.captions) for row in read_table(path)] == [(4, "two\nlines"), (7, '"Stop" sign')]


def test_a_stray_quote_in_a_tab_file_is_text(write):
    assert captions_in(write("a.tsv", 'a.jpg\t"A dog\nb.jpg\t5"')) == {"a.jpg": ('"A dog',), "b.jpg": ('5"',)}


def test_captions_without_images(write):
    by_id = read_annotations(write("a.tsv.gz", gzip.compress(b'image_id\tcaption\n9\t"A ""b"""\n3\tC\n9\tD\n')))
    assert [(r.id, r.captions, r.image) for r in by_id] == [("9", ('A "b"', "D"), None), ("3", ("C",), None)]
    alone = read_annotations(write("b.txt", "caption\nA dog, running\nA cat\n"))
    assert [(r.captions, r.image) for r in alone] == [(("A dog, running",), None), (("A cat",), None)]


def test_written_results_are_training_data(write):
    table = "path,caption,log_prob,cut_off,error\n'-1.jpg,'=a sign,-2.5,,\nbad.jpg,,,,the file is empty\n"
    lines = '{"path": "bad.jpg", "error": "empty"}\n{"path": "-1.jpg", "caption": "=a sign", "log_prob": -2.5}\n'
    assert captions_in(write("a.csv", table)) == captions_in(write("a.jsonl", lines)) == {"-1.jpg": ("=a sign",)}


def test_splits_and_groups(write):
    path = write("a.csv", "image,caption,Split,group\na.jpg,A,Dev,x\nb.jpg,B,,\nc.jpg,C,test2014,x\n")
    assert [(r.split, r.group) for r in read_annotations(path)] == [("val", "x"), ("train", None), ("test", "x")]


def test_workbook(home):
    openpyxl = pytest.importorskip("openpyxl")
    workbook = openpyxl.Workbook()
    workbook.active.append(["Read me first"])
    sheet = workbook.create_sheet("Photos")
    for row in (["My photos"], [], ["Image ID", "Caption"], [42.0, "A dog"], [], [42, 1984]):
        sheet.append(row)
    workbook.save(home / "a.xlsx")
    [record] = read_annotations(home / "a.xlsx")
    assert (record.id, record.captions, record.caption_lines) == ("42", ("A dog", "1984"), (4, 6))
    workbook.copy_worksheet(sheet)
    workbook.save(home / "a.xlsx")
    with pytest.raises(CutlineError, match="on the sheets Photos, Photos Copy"):
        read_annotations(home / "a.xlsx")


def test_parquet_shards_with_images_inside(home, picture):
    pyarrow, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    dog, cat = picture("../dog").read_bytes(), picture("../cat").read_bytes()
    (home / "data").mkdir()
    shards = {"test-00000-of-00001": (cat, ["C"]), "train-00000-of-00002": (dog, ["A"])}
    for name, (image, captions) in (shards | {"train-00001-of-00002": (dog, ["B"])}).items():
        table = pyarrow.Table.from_pylist([{"image": {"bytes": image, "path": None}, "caption": captions}])
        parquet.write_table(table, home / "data" / f"{name}.parquet")
    found = [(r.split, r.image.read_bytes(), r.captions) for r in read_annotations(home)]
    assert found == [("test", cat, ("C",)), ("train", dog, ("A", "B"))]


def test_limits(write, monkeypatch):
    monkeypatch.setattr(sources, "MAX_LINE_CHARACTERS", 20)
    monkeypatch.setattr(objects, "MAX_DOCUMENT_BYTES", 20)
    with pytest.raises(CutlineError, match="line 2 is over the limit"):
        read_annotations(write("a.csv", CLEAN))
    with pytest.raises(CutlineError, match="save it as JSONL"):
        read_annotations(write("a.json", OBJECTS))


@reusing_fixtures
@given(
    captions=st.lists(st.text("ab 狗,;|\t\"'=-\n").map(lambda text: f"{text.lstrip()}."), min_size=1, max_size=6),
    separator=st.sampled_from(",;|\t"),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    order=st.sampled_from([1, -1]),
)
def test_whatever_csv_writes_comes_back(write, captions, separator, quoting, order):
    rows = [["image", "caption"], *([f"{i}.jpg", escape_cell(caption)] for i, caption in enumerate(captions))]
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(row[::order] for row in rows)
    assert captions_in(write("a.csv", text.getvalue())) == {f"{i}.jpg": (text,) for i, text in enumerate(captions)}


@reusing_fixtures
@given(content=st.sampled_from(list(SAME.values())), data=st.data())
def test_damage_is_read_or_refused_but_never_crashes(write, content, data):
    start = data.draw(st.integers(0, len(content)))
    damaged = content[:start] + data.draw(st.text(',"\n[]{}\0/.#1 ')) + content[start + data.draw(st.integers(0, 9)) :]
    with suppress(CutlineError):
        assert read_annotations(write("a.csv", damaged))
