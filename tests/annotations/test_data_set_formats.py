"""Published data sets: small made-up files for their rules, and real samples where there are some."""

import json
import zlib
from collections import Counter

import pytest

from cutline.data.annotations import read_annotations
from cutline.errors import CutlineError


def test_coco_needs_only_what_is_used_and_keeps_captions_as_written(write):
    captions = [" A dog\r\n", "", "\u00a0"]
    annotations = [{"image_id": key, "caption": text} for key, text in zip([42, "42", 42.0], captions, strict=True)]
    [record] = read_annotations(write("a.json", {"annotations": annotations}))
    assert (record.id, record.captions, record.image) == ("42", tuple(captions), None)


@pytest.mark.parametrize(
    ("images", "annotation", "message"),
    [
        ([{"id": 1}], {"image_id": 2, "caption": "B"}, "entry 2 of annotations: its image_id 2 is not among"),
        ([{"id": 1}], {"image_id": 1}, "entry 2 of annotations has no 'caption'"),
        ([{"id": 1}], {"image_id": 1, "caption": ["B"]}, "entry 2 of annotations, 'caption': expected text"),
        ([{"id": 1}], "B", "'annotations' must be a list of objects"),
        ([{"file_name": "a.jpg"}], {}, "entry 1 of images has no 'id'"),
        ([{"id": 1, "file_name": "a.jpg"}, {"id": 1, "file_name": "b.jpg"}], {}, "both a.jpg and b.jpg"),
    ],
)
def test_coco_names_the_bad_record(write, images, annotation, message):
    path = write("a.json", {"images": images, "annotations": [{"image_id": 1, "caption": "A"}, annotation]})
    with pytest.raises(CutlineError, match=message):
        read_annotations(path)


def test_nocaps_domains_and_vizwiz_rejections(write):
    images = [{"id": 0, "file_name": "a.jpg", "domain": "near-domain"}, {"id": 1, "file_name": "b.jpg"}]
    annotations = [
        {"image_id": 0, "caption": "A can", "is_rejected": False, "is_precanned": False},
        {"image_id": 0, "caption": "spam", "is_rejected": True, "is_precanned": False},
        {"image_id": 1, "caption": "Quality issues", "is_rejected": False, "is_precanned": True},
    ]
    records = read_annotations(write("val.json", {"images": images, "annotations": annotations}))
    assert [(r.captions, r.domain) for r in records] == [(("A can",), "near-domain"), ((), None)]


def test_karpathy(write, picture):
    image = picture("val2014/a.jpg")
    entry = {"filepath": "val2014", "filename": "a.jpg", "imgid": 0, "cocoid": 7, "split": "restval"}
    [record] = read_annotations(write("a.json", {"images": [entry | {"sentences": [{"raw": "A dog. "}]}]}))
    assert (record.id, record.image, record.split, record.captions) == ("7", image, "train", ("A dog. ",))


def test_textcaps_counts_each_caption_once(write, picture):
    image = picture("train_images/0a.jpg")
    common = {"image_id": "0a", "image_name": "0a", "image_path": "train/0a.jpg", "set_name": "val"}
    data = [common | {"caption_id": 1, "caption_str": text, "reference_strs": ["A", "B"]} for text in "AB"]
    [record] = read_annotations(write("TextCaps_0.1_val.json", {"dataset_name": "textcaps", "data": data}))
    assert (record.id, record.image, record.split, record.captions) == ("0a", image, "val", ("A", "B"))


def test_artemis(write, picture, home):
    image = picture("paintings/Cubism/gris_le-de\u0301jeuner.jpg")
    rows = "".join(f"Cubism,gris_le-déjeuner,awe,{text},5\n" for text in "AB")
    path = write("artemis.csv", "art_style,painting,emotion,utterance,repetition\n" + rows)
    [record] = read_annotations(path, home / "paintings")
    assert (record.image, record.captions) == (image, ("A", "B"))


@pytest.mark.parametrize("pattern", ["validation/0_{crc}", "validation/{crc}", "images/{crc}.jpg", "images/a dog.jpg"])
def test_conceptual_captions(write, picture, pattern):
    url = "https://example.org/x/a%20dog.jpg?size=2"
    image = picture(pattern.format(crc=zlib.crc32(url.encode())))
    dog, gone = read_annotations(write("Validation_GCC.tsv", f"a dog .\t{url}\na cat\thttp://example.org/cat\n"))
    assert (dog.image, dog.captions, gone.image.exists()) == (image, ("a dog .",), False)


def test_lists_beside_a_kaggle_table_give_its_splits(write):
    write("Flickr_8k.trainImages.txt", "a.jpg\r\n")
    write("test.txt", "b\n")
    path = write("captions.txt", "image,caption\na.jpg,A\nb.jpg,B\nc.jpg,C\n")
    assert [record.split for record in read_annotations(path.parent)] == ["train", "test", None]
    write("val.txt", "a\n")
    with pytest.raises(CutlineError, match=r"val\.txt, line 1: a\.jpg has the split 'val'"):
        read_annotations(path)


@pytest.mark.parametrize(
    ("name", "images", "captions", "first_id"),
    [
        ("coco/captions_val.json", 892, 4463, "139"),
        ("photos", 24, 120, "72"),
        ("flickr8k", 8092, 40460, "1000268201_693b08cb0e.jpg"),
        ("formats/ai_challenger/id_to_words.json", 3, 15, "6678090646845985471"),
        ("formats/conceptual_captions", 50, 50, "https://i.pinimg.com/"),
        ("formats/flickr30k_kaggle/results.csv", 1, 5, "10082347.jpg"),
        ("formats/flickr8k_cn", 50, 50, "667626_18933d713e.jpg"),
        ("formats/flickr8k_kaggle/captions.txt", 20, 100, "1000268201_693b08cb0e.jpg"),
        ("formats/hf_imagefolder", 30, 30, "1.png"),
        ("formats/nocaps/nocaps_val_small.csv", 20, 200, "912"),
        ("formats/quoted/flickr30k_results_20130124.token", 2, 10, "1000092795.jpg"),
        ("formats/quoted/karpathy_dataset_coco.json", 2, 10, "391895"),
        ("formats/quoted/karpathy_dataset_flickr8k.json", 1, 5, "2513260012_03d33305cf.jpg"),
    ],
)
def test_real_samples(shared, name, images, captions, first_id):
    records = read_annotations(shared / "data" / name)
    assert (len(records), sum(len(record.captions) for record in records)) == (images, captions)
    assert records[0].id.startswith(first_id)


@pytest.mark.parametrize("name", ["Flickr8k.token.txt", "flickr8kzhc.caption.txt"])
def test_real_flickr_splits_images_and_text(shared, name):
    path = shared / "data/flickr8k/subset" / name
    records = read_annotations(path)
    assert Counter(record.split for record in records) == {"train": 228, "val": 32, "test": 33, None: 2}
    assert all(record.image.is_file() for record in records)
    written = [line.split(maxsplit=1)[1] for line in path.read_text(encoding="utf-8").splitlines()]
    assert Counter(caption for record in records for caption in record.captions) == Counter(written)


def test_real_messy_references_are_untouched(shared):
    path = shared / "metrics/messy/references.json"
    written = Counter((str(one["image_id"]), one["caption"]) for one in json.loads(path.read_bytes())["annotations"])
    assert Counter((r.id, caption) for r in read_annotations(path) for caption in r.captions) == written


@pytest.mark.parametrize(
    "name",
    [
        "flickr8k/readme.txt",
        "flickr8k/subset/ExpertAnnotations.txt",
        "flickr8k/subset/Flickr_8k.devImages.txt",
        "formats/coco_instances/instances_val2017.json",
        "formats/nocaps/nocaps_val_image_info.json",
        "formats/open_images/annotations-bbox.csv",
    ],
)
def test_real_files_without_captions_are_refused(shared, name):
    with pytest.raises(CutlineError, match="caption"):
        read_annotations(shared / "data" / name)
