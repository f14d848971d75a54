"""Each reader with small valid files, and what must hold of anything that it accepts."""

import gzip
import io
import json
from base64 import b64encode
from functools import cache

import numpy as np
from PIL import Image

from cutline.data.annotations import read_annotations
from cutline.data.annotations.image_lists import read_image_list
from cutline.data.boxes import LabelChoice, gather_boxes, holds_boxes, read_label_list
from cutline.data.checks import check_records
from cutline.data.images import image_size, load_image
from cutline.data.records import Record
from cutline.data.results import match_results, read_results
from cutline.data.splits import hold_out
from cutline.folder.bpe import BytePairs
from cutline.folder.vocabulary import Vocabulary
from cutline.folder.words import Words


def captions(path):
    records = read_annotations(path)
    assert all(record.id and all(isinstance(caption, str) for caption in record.captions) for record in records)
    assert len({record.id for record in records}) == len(records)
    hold_out(check_records(records)[0], 1, seed=0)


def image_list(path):
    listed, _ = read_image_list(path, split="all")
    assert len({json.dumps(one.id, allow_nan=False) for one in listed}) == len(listed)


def results(path):
    rows, _ = read_results(path)
    records = [Record("1", ("x",), path.with_name("a.jpg")), Record("2", ("x",), path.with_name("b.jpg"))]
    assert len(match_results(rows, records, path, "references")) == len(rows)


def features(path):
    check_records(read_annotations(path.with_name("ids.csv"), path if path.suffix == ".tsv" else path.parent))


def boxes(path):
    holds_boxes(path)
    choices = {"classes": LabelChoice(), "attributes": LabelChoice()}
    data = gather_boxes([path], val=None, images=None, exclude=[], val_share=0, val_max_images=1, seed=0, **choices)
    for record in data.train:
        assert ((record.boxes >= 0) & (record.boxes <= 1)).all()
        assert (record.boxes[:, :2] < record.boxes[:, 2:]).all()
        assert all(data.classes[number] for number in record.classes)


def labels(path):
    names = read_label_list(path)
    assert all(names) and len(set(names)) == len(names)


def image(path):
    image_size(path.read_bytes())
    assert load_image(path, (4, 4)).mode == "RGB"


def vocabulary(path):
    read = Vocabulary.read(path)
    (tokens,) = read.encode(["A dog's café, 狗."])
    assert max([read.start, read.end, *tokens]) < len(read)
    read.decode(range(len(read)))
    read.extended(["an axolotl"] * 5, 3)


def _saved(save):
    save(file := io.BytesIO())
    return file.getvalue()


def _picture(format="JPEG", mode="RGB", shade=0, **options):
    picture = Image.new("RGB", (16, 12), (shade, 9, 9)).convert(mode)
    return _saved(lambda file: picture.save(file, format, **options))


def _workbook(file):
    from openpyxl import Workbook

    book = Workbook()
    for row in (["image", "caption"], ["a.jpg", "A dog."], ["b.jpg", 7]):
        book.active.append(row)
    book.save(file)


def _parquet(file):
    import pyarrow
    from pyarrow import parquet

    parquet.write_table(pyarrow.table({"image": ["a.jpg", "b.jpg"], "captions": [["A dog."], ["A", "B"]]}), file)


def _bytes(content):
    text = content if isinstance(content, str | bytes) else json.dumps(content)
    return text.encode() if isinstance(text, str) else text


_TABLE = 'image,caption,split\na.jpg,"A dog, ""wet"".",train\nb.jpg,"[""One"", ""Two""]",train\n'
_IMAGES = [{"id": n, "file_name": name, "width": 16, "height": 12} for n, name in [(1, "a.jpg"), (2, "b.jpg")]]
_THING = {"object_id": 1, "names": ["dog"], "x": 1, "y": 2, "w": 8, "h": 6, "merged_object_ids": [3]}
_ARRAY = np.ones((2, 3), np.float32)


@cache
def neighbours():
    """The files that readers look for beside the one that they are given."""
    files = {name: _picture(shade=80 * n) for n, name in enumerate(["a.jpg", "b.jpg", "1.jpg"])}
    files["ids.csv"] = "image_id,caption\n7,A dog.\n"
    files["image_data.json"] = [{"image_id": 1, "width": 16, "height": 12, "coco_id": 5}]
    files["class-descriptions-boxable.csv"] = "/m/01,Dog\n"
    return {name: _bytes(content) for name, content in files.items()}


@cache
def samples():
    """By file name, a reader and a file that it accepts."""
    coco = {"images": _IMAGES, "annotations": [{"image_id": n, "caption": "A dog."} for n in (1, 2)]}
    sentences = [{"raw": "A dog."}, {"tokens": ["a", "dog"]}]
    karpathy = [
        {"filepath": "", "filename": name, "cocoid": n, "split": "train", "sentences": sentences}
        for n, name in [(1, "a.jpg"), (2, "b.jpg")]
    ]
    text_caps = {"data": [{"image_id": n, "image_path": f"{n}.jpg", "caption_str": "A sign."} for n in "ab"]}
    lines = [{"file_name": f"{n}.jpg", "text": ["A dog."], "group": n} for n in "ab"]
    box = {"image_id": 1, "category_id": 4, "bbox": [1, 2, 8, 6], "iscrowd": 0}
    turned = Image.Exif()
    turned[274] = 6
    found = {
        captions: {
            "table.csv": _TABLE,
            "table.csv.gz": gzip.compress(_TABLE.encode(), mtime=0),
            "flickr.csv": "image_name| comment_number| comment\na.jpg| 0| A dog .\nb.jpg| 1   A cat .\n",
            "bare.tsv": "a.jpg#0\tA dog .\nb.jpg#1\tA cat .\n",
            "spaced.txt": "a.jpg#zhc#0 一只 狗\nb.jpg#zhc#0 猫\n",
            "urls.tsv": "a dog\thttp://example.com/a.jpg\na cat\thttp://example.com/b.jpg?x\n",
            "lines.jsonl": "\n".join(map(json.dumps, lines)),
            "map.json": {"a.jpg": ["A dog."], "b.jpg": {"caption": "A cat."}},
            "coco.json": coco,
            "karpathy.json": {"images": karpathy},
            "textcaps.json": text_caps,
            "book.xlsx": _saved(_workbook),
            "table.parquet": _saved(_parquet),
        },
        image_list: {"list.json": coco, "list-karpathy.json": {"images": karpathy}, "list-textcaps.json": text_caps},
        results: {
            "results.json": [{"image_id": 1, "caption": "A dog."}, {"image_id": "2", "caption": ""}],
            "results.csv": "path,caption,log_prob,error\nx/a.jpg,'=A dog,-1.5,\nb.jpg,,,broken\n",
        },
        features: {
            "features.tsv": b"7\t16\t12\t2\tAAAA\t" + b64encode(_ARRAY.tobytes()) + b"\n",
            "7.npy": _saved(lambda file: np.save(file, _ARRAY)),
            "7.npz": _saved(lambda file: np.savez(file, feat=_ARRAY)),
        },
        boxes: {
            "instances.json": {"images": _IMAGES, "annotations": [box], "categories": [{"id": 4, "name": "dog"}]},
            "objects.json": [{"image_id": 1, "objects": [_THING], "attributes": [_THING | {"attributes": ["wet"]}]}],
            "bbox.csv": "ImageID,LabelName,XMin,XMax,YMin,YMax,IsGroupOf\na,/m/01,0.1,0.5,0.1,0.5,0\n",
        },
        labels: {
            "labels.txt": "dog\nstop sign\n",
            "labels.json": {"label_to_idx": {"dog": 1, "cat": 2}},
            "names.json": {"0": "dog", "1": "cat"},
        },
        image: {
            "x.jpg": _picture(exif=turned),
            "x.png": _picture("PNG", "P", transparency=0),
            "x.tif": _picture("TIFF", "F"),
            **{f"x.{format}": _picture(format) for format in ("gif", "webp", "bmp", "avif")},
        },
        vocabulary: {
            "pairs.json": BytePairs.learn(["a dog"] * 2, 262, lowercase=False).to_json(),
            "words.json": Words.learn(["a dog"], 9, 1).to_json(),
        },
    }
    return {name: (read, _bytes(content)) for read, files in found.items() for name, content in files.items()}


def lay_out(folder):
    folder.mkdir(parents=True, exist_ok=True)
    for name, content in neighbours().items():
        (folder / name).write_bytes(content)
    return folder


def read(name, content, folder):
    (folder / name).write_bytes(content)
    try:
        samples()[name][0](folder / name)
    finally:
        (folder / name).unlink()
