import pytest

from cutline.data.annotations import read_annotations
from cutline.data.checks import check_records, drop_long_captions
from cutline.data.records import Record
from cutline.errors import CutlineError


def count_words(texts):
    return [len(text.split()) for text in texts]


def test_each_fault_is_left_out_and_reported_by_line(write, picture, home):
    picture("a.jpg")
    write("cut.jpg", picture("whole.jpg").read_bytes()[:100])
    rows = ["a.jpg,A dog", "gone.jpg,A cat", "cut.jpg,A hen", "a.jpg,", "a.jpg,A dog runs far", "a.jpg,A\0"]
    path = write("a.csv", "\n".join(["image,caption", *rows, "a.jpg,A small dog"]))
    usable, report = check_records(read_annotations(path))
    [record] = drop_long_captions(usable, count_words, 3, report)
    assert (record.captions, record.caption_lines) == (("A dog", "A small dog"), (2, 8))
    lines = str(report).replace(f"{home}/", "").splitlines()
    assert lines.pop(4).startswith("  a.csv, line 4: cut.jpg: ")
    assert lines == [
        "Usable: 1 image with 2 captions.",
        "Left out 1 missing image (if they are in another folder, name it with --images):",
        "  a.csv, line 3: gone.jpg: No such file or directory",
        "Left out 1 broken image:",
        "Left out 1 empty caption:",
        "  a.csv, line 5",
        "Left out 1 garbled caption:",
        "  a.csv, line 7: it holds '\\x00'",
        "Left out 1 over-long caption:",
        "  a.csv, line 6: 4 tokens, the limit is 3",
    ]


def test_a_large_set_keeps_its_order_and_gives_a_short_report():
    records = [Record(str(key), ("A dog", " ") if key % 2 else (), origin=f"image {key}") for key in range(2000)]
    usable, report = check_records(records)
    assert [record.id for record in usable] == [str(key) for key in range(1, 2000, 2)]
    assert report.empty_captions.examples == [f"image {key}, caption 2" for key in (1, 3, 5)]
    assert report.uncaptioned_images.count == report.empty_captions.count == report.captions_without_image == 1000
    assert str(report).count("and 997 more") == 2


def test_nothing_usable_is_refused_with_the_report(write):
    with pytest.raises(CutlineError, match=r"(?s)none of the data can be used.*1 missing image.*--images"):
        check_records(read_annotations(write("a.csv", "image,caption\na.jpg,A dog")))
