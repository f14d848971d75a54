"""Folders as data, and finding the images that annotations name."""

import pytest

from cutline.data.annotations import read_annotations
from cutline.errors import CutlineError


def table(*names):
    return "image,caption\n" + "".join(f"{name},A dog\n" for name in names)


@pytest.mark.parametrize(
    ("written", "stored"),
    [
        ("a.jpg", "a.jpg"),
        ("a.jpg", "Images/a.jpg"),
        ("a.jpg", "../images/train2014/a.jpg"),
        ("a.jpg", "flickr30k_images/flickr30k_images/a.jpg"),
        ("Dogs\\A.jpg", "dogs/a.JPG"),
        ("../elsewhere/a.jpg", "../elsewhere/a.jpg"),
        ("C:\\Users\\ann\\dogs\\a.jpg", "dogs/a.jpg"),
        ("/home/ann/a.jpg", "images/a.jpg"),
        ("a", "images/a.png"),
    ],
)
def test_images_are_found(write, picture, written, stored):
    image = picture(stored)
    [record] = read_annotations(write("captions.csv", table(written)))
    assert record.image.samefile(image)


def test_given_folder_wins_and_ids_find_files(write, picture, home):
    picture("7.jpg")
    image = picture("other/7.jpg")
    for content in (table("7.jpg"), "id,caption\n7,A dog"):
        assert read_annotations(write("a.csv", content), home / "other")[0].image == image
    with pytest.raises(CutlineError, match="typo does not exist"):
        read_annotations(home / "a.csv", home / "typo")


def test_ids_that_count_rows_name_no_images(write, picture):
    picture("images/1.jpg")
    assert [r.image for r in read_annotations(write("texts.csv", "id,caption\n1,A\n2,B\n3,C"))] == [None] * 3


def test_paths_from_the_working_folder_and_absolute_ones(write, picture, home, monkeypatch):
    near, far = picture("dogs/a.jpg"), picture("../far/b.jpg")
    monkeypatch.chdir(home)
    records = read_annotations(write("runs/first/results.csv", table("dogs/a.jpg", far)))
    assert [record.image.resolve() for record in records] == [near, far.resolve()]


def test_a_namesake_is_never_taken_for_a_missing_image(write, picture):
    for name in ("train/1.jpg", "train/2.jpg", "val/1.jpg", "cats/3.jpg", "4.jpg"):
        picture(name)

    def found(file, *names):
        return [r.image.parent.name if r.image.exists() else None for r in read_annotations(write(file, table(*names)))]

    assert found("val.csv", "1.jpg", "2.jpg") == ["val", None]
    assert found("val/metadata.csv", "2.jpg") == [None]
    assert found("all.csv", "1.jpg", "2.jpg") == [None, "train"]
    assert found("all.csv", "cats/3.jpg", "cats/4.jpg") == ["cats", None]
    assert found("all.csv", "hens/4.jpg", "owls/4.jpg") == [None, None]


def test_hugging_face_split_folders(write, picture, home):
    for split in ("train", "validation"):
        picture(f"{split}/1.png")
        write(f"{split}/metadata.jsonl", {"file_name": "1.png", "text": split})
    assert [(r.id, r.split, r.image, r.captions) for r in read_annotations(home)] == [
        ("train/1.png", "train", home / "train/1.png", ("train",)),
        ("validation/1.png", "val", home / "validation/1.png", ("validation",)),
    ]


def test_split_folders_in_paths(write):
    split = read_annotations(write("metadata.csv", table("/dev/x/train/1.jpg", "/dev/x/test/1.jpg")))
    whole = read_annotations(write("metadata.csv", table("test/1.jpg", "test/2.jpg")))
    assert [record.split for record in split + whole] == ["train", "test", None, None]


def test_sidecars(write, picture, home):
    for name in ("train/a.jpg", "train/b.PNG", "test/c.jpg"):
        picture(name)
    write("train/a.txt", "\ufeffA dog\r\n\r\nA pet\r\n")
    write("train/b.PNG.TXT", "A cat")
    write("notes.json", {})
    assert [(r.id, r.split, r.captions) for r in read_annotations(home)] == [
        ("test/c.jpg", "test", ()),
        ("train/a.jpg", "train", ("A dog", "A pet")),
        ("train/b.PNG", "train", ("A cat",)),
    ]


def test_a_file_for_each_split_is_one_data_set_and_other_files_are_a_choice(write, home):
    write("README.txt", "Photos of dogs, with captions.")
    write("dogs_train.csv", table("a.jpg"))
    write("dogs_test.csv", table("b.jpg"))
    assert [(r.id, r.split) for r in read_annotations(home)] == [("b.jpg", "test"), ("a.jpg", "train")]
    write("cats.csv", table("c.jpg"))
    with pytest.raises(CutlineError, match=r"(?s)give the one to use.*cats\.csv.*dogs_test\.csv"):
        read_annotations(home)


def test_nothing_to_read(picture, home):
    picture("a.jpg")
    with pytest.raises(CutlineError, match="found no captions"):
        read_annotations(home)
    with pytest.raises(CutlineError, match=r"cannot read .*typo\.csv: No such file"):
        read_annotations(home / "typo.csv")


@pytest.mark.parametrize(("sibling", "found"), [("images", True), ("val2014", True), ("holiday_photos", False)])
def test_only_a_plainly_named_neighbour_holds_the_images(tmp_path, sibling, found):
    for folder in ("notes", sibling):
        (tmp_path / folder).mkdir()
    (tmp_path / sibling / "IMG_1.jpg").touch()
    (tmp_path / "notes/a.csv").write_text("image,caption\nIMG_1.jpg,A wall.\n")
    assert read_annotations(tmp_path / "notes/a.csv")[0].image.exists() == found
