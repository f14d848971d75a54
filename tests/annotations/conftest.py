import json
import zlib

import pytest
from PIL import Image


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """A folder with nothing beside it, since images are also sought beside the annotations' folder."""
    monkeypatch.setenv("CUTLINE_CACHE", str(tmp_path / "cache"))
    (tmp_path / "set").mkdir()
    return tmp_path / "set"


@pytest.fixture
def write(home):
    """Write text, bytes, or anything else as JSON."""

    def write(name, content):
        path = home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        path.write_bytes(text.encode() if isinstance(text, str) else text)
        return path

    return write


@pytest.fixture
def picture(write):
    """Write an image whose bytes depend on `look`, by default its name. All have the same size in bytes."""

    def picture(name, look=None):
        path = write(name, b"")
        Image.new("RGB", (8, 8), tuple(zlib.crc32((look or name).encode()).to_bytes(4)[:3])).save(path, "BMP")
        return path

    return picture
