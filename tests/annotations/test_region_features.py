import base64

import numpy as np
import pytest

from cutline.data.annotations import read_annotations
from cutline.data.checks import check_records
from cutline.data.features import load_features
from cutline.data.splits import without_overlap
from cutline.errors import CutlineError, ImageError

FEATURES = {42: np.arange(12, dtype=np.float32).reshape(3, 4), 7: np.ones((2, 4), np.float32)}
CAPTIONS = "image,caption\n" + "".join(f"COCO_val2014_{key:012}.jpg,A dog\n" for key in (42, 7, 99))


def tsv_line(key):
    boxes, features = (base64.b64encode(array.tobytes()).decode() for array in (FEATURES[key] * 0, FEATURES[key]))
    return f"{key}\t640\t480\t{len(FEATURES[key])}\t{boxes}\t{features}\r\n"


@pytest.fixture(params=["one file", "parts", "arrays"])
def source(request, write, home):
    if request.param == "one file":
        return write("regions.tsv", tsv_line(7) + tsv_line(42))
    (home / "regions").mkdir()
    for part, (key, features) in enumerate(FEATURES.items()):
        if request.param == "parts":
            write(f"regions/train.tsv.{part}", tsv_line(key))
        else:
            np.savez_compressed(home / f"regions/{key}.npz", boxes=np.zeros(4), feat=features.astype(np.float16))
    return home / "regions"


def test_features_pair_with_their_images(write, source):
    records, report = check_records(read_annotations(write("captions.csv", CAPTIONS), source))
    for record, expected in zip(records, FEATURES.values(), strict=True):
        np.testing.assert_array_equal(load_features(record), expected, strict=True)
    assert "line 4" in str(report)
    assert without_overlap(records, records[:1]) == records[1:]


def test_a_features_column_and_unequal_widths(write, home):
    np.save(home / "a.npy", np.ones((2, 3, 4)))
    np.savez(home / "b.npz", np.ones((2, 5)))
    records = read_annotations(write("captions.csv", "features,caption\na.npy,A\nb.npz,B"))
    assert [load_features(record).shape for record in records] == [(6, 4), (2, 5)]
    with pytest.raises(CutlineError, match="differ in width"):
        check_records(records)


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"feat": np.array([[np.nan]])}, "not finite"),
        ({"feat": np.ones(4)}, "found the shape"),
        ({"feat": np.array([[None]])}, "allow_pickle"),
        ({"a": np.ones((1, 4)), "b": np.ones((1, 4))}, "holds the arrays a, b"),
    ],
)
def test_unusable_arrays(write, home, arrays, message):
    np.savez(home / "a.npz", **arrays)
    [record] = read_annotations(write("captions.csv", "file,caption\na.npz,A"))
    with pytest.raises(ImageError, match=message):
        load_features(record)


def test_mix_ups_are_named(write):
    captions, features = write("captions.csv", CAPTIONS), write("regions.tsv", tsv_line(7))
    with pytest.raises(CutlineError, match="holds features"):
        read_annotations(features)
    with pytest.raises(CutlineError, match="neither a folder of images nor"):
        read_annotations(captions, captions)
    with pytest.raises(CutlineError, match="both match the features"):
        read_annotations(write("twice.csv", "image,caption\ncats/7.jpg,A\ndogs/7.jpg,B"), features)
