"""Reading takes the memory that the content needs, and says so when there is not enough."""

import gzip
import subprocess
import sys
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import pytest
import readers
from openpyxl import Workbook
from PIL import Image

from cutline.data import images
from cutline.data.annotations import read_annotations
from cutline.data.boxes.collecting import Reading
from cutline.data.boxes.formats import read_boxes
from cutline.data.images import load_image, load_shrunk
from cutline.data.pixel_limit import MAX_SIDE
from cutline.data.tables import binary, objects
from cutline.errors import CutlineError, ImageError

MB = 2**20


@contextmanager
def allocating_under(size):
    tracemalloc.start()
    try:
        yield
        assert tracemalloc.get_traced_memory()[1] < size
    finally:
        tracemalloc.stop()


def test_a_small_json_file_does_not_reserve_the_limit(tmp_path):
    (tmp_path / "a.json").write_text('{"a.jpg": "一只狗"}', encoding="utf-8")
    with allocating_under(64 * MB):
        assert read_annotations(tmp_path / "a.json")[0].captions == ("一只狗",)


def test_zipped_json_over_the_limit_is_not_held(tmp_path, monkeypatch):
    monkeypatch.setattr(objects, "MAX_DOCUMENT_BYTES", 16 * MB)
    (tmp_path / "a.json.gz").write_bytes(gzip.compress(b"[\n{}\n" + b" " * 16 * MB, 1))
    with allocating_under(4 * MB), pytest.raises(CutlineError, match="over the limit"):
        read_annotations(tmp_path / "a.json.gz")


def test_zipped_boxes_are_not_unzipped_into_memory(tmp_path):
    path = readers.lay_out(tmp_path) / "instances.json.gz"
    path.write_bytes(gzip.compress(b"{\n" + readers.samples()["instances.json"][1][1:] + b"\n" + b" " * 16 * MB, 1))
    with allocating_under(4 * MB):
        assert [len(record.boxes) for record in read_boxes([path], Reading(None))] == [1, 0]


def test_a_workbook_is_measured_unzipped_and_its_empty_cells_are_not_kept(tmp_path, monkeypatch):
    book, path = Workbook(), tmp_path / "a.xlsx"
    for number in range(1, 401):
        book.active.append(["a.jpg", "A dog."])
        if number > 50:
            book.active[f"XFD{number}"].number_format = "0.0"
    book.save(path)
    with allocating_under(16 * MB):
        assert len(read_annotations(path)[0].captions) == 400
    monkeypatch.setattr(binary, "MAX_DOCUMENT_BYTES", 2 * path.stat().st_size)
    with pytest.raises(CutlineError, match="over the limit"):
        read_annotations(path)


CAPPED = """
import re, resource, pathlib
import cutline.metrics.result_files
from cutline.cli import main
used = int(re.search(r"VmData:\\s*(\\d+)", pathlib.Path("/proc/self/status").read_text())[1]) * 1024
resource.setrlimit(resource.RLIMIT_DATA, (used + 2**26,) * 2)
main()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="needs a memory cap")
@pytest.mark.parametrize("results", ["large.json", "small.json"])
def test_running_out_of_memory_is_one_line_that_names_the_file(tmp_path, results):
    (tmp_path / "small.json").write_text('{"1": "A dog."}')
    (tmp_path / "large.json").write_text("[\n" + "{},\n" * 2_000_000 + "{}]")
    command = [sys.executable, "-c", CAPPED, "score", results, "--references", "large.json"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 1
    assert done.stderr == "cutline: not enough memory to read large.json: use a part of it, or more memory\n"


@pytest.mark.parametrize(
    ("options", "large"), [({"format": "PNG"}, True), ({"progressive": True}, True), ({"format": "JPEG"}, False)]
)
def test_large_images_take_turns_on_one_thread(tmp_path, monkeypatch, options, large):
    monkeypatch.setattr(images, "_LARGE_PIXELS", 1000)
    Image.new("RGB", (64, 64)).save(tmp_path / "a.jpg", **options)
    together = threading.Barrier(3)

    def decoding_thread(_):
        together.wait()
        return load_shrunk(tmp_path / "a.jpg", lambda _: threading.get_ident(), (8, 8))

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(decoding_thread, range(3)))) == (1 if large else 3)


def test_no_memory_to_resize_fails_that_image_and_frees_it():
    seen = []

    def resize(image):
        seen.append(weakref.ref(image))
        raise MemoryError

    with pytest.raises(ImageError, match="not enough memory") as kept:
        load_shrunk(readers.samples()["x.png"][1], resize)
    assert kept.value.__cause__ and seen[0]() is None


def test_a_side_has_a_limit_too():
    assert load_image(Image.new("L", (MAX_SIDE, 1))).width == MAX_SIDE
    with pytest.raises(ImageError, match="1,000,000 pixels a side"):
        load_image(Image.new("L", (MAX_SIDE + 1, 1)))
