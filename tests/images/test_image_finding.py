import os
import sys

import pytest

from cutline.data.image_files import find_images, is_image_name
from cutline.data.images import load_image
from cutline.errors import ImageError


def make(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def found(folder):
    return [path.relative_to(folder).as_posix() for path in find_images(folder)]


def test_finds_pictures_in_any_case_and_in_a_fixed_order(tmp_path):
    pictures = [".dot.png", "B.JPG", "c.JPEG", "d.webp", "raw.CR2", "z.jxl", "a/x.HEIC", "a/deep/y.tif", "b.jpg/z.gif"]
    make(tmp_path, *reversed(pictures), "._B.JPG", "notes.txt", ".thumbnails/t.png")
    assert found(tmp_path) == pictures


def test_image_names():
    assert is_image_name("a/B.Heic")
    assert not any(map(is_image_name, ["a.txt", "jpg", "a.cr2"]))


@pytest.mark.skipif(sys.platform == "win32", reason="needs symbolic links")
def test_links_are_followed_once_and_never_upwards(tmp_path):
    make(tmp_path, "photos/a.jpg", "elsewhere/b.jpg", "private/c.jpg")
    links = {"up": "..", "here": ".", "one": "../elsewhere", "two": "../elsewhere", "self.jpg": "self.jpg"}
    for name, target in links.items():
        (tmp_path / "photos" / name).symlink_to(target)
    assert found(tmp_path / "photos") == ["a.jpg", "self.jpg", "one/b.jpg"]


def test_a_folder_that_cannot_be_listed_is_reported(tmp_path, monkeypatch):
    make(tmp_path, "locked/a.jpg", "open/b.jpg")
    scandir = os.scandir

    def refusing(path):
        if path.name == "locked":
            raise PermissionError(13, "Permission denied")
        return scandir(path)

    with monkeypatch.context() as patch:
        patch.setattr(os, "scandir", refusing)
        assert found(tmp_path) == ["locked", "open/b.jpg"]
        with pytest.raises(ImageError, match="locked: Permission denied"):
            load_image(tmp_path / "locked")
