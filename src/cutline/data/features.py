"""Precomputed region features: the bottom-up attention TSV, or a numpy file for each image."""

import base64
import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from cutline.data.records import Record
from cutline.errors import CutlineError, ImageError

ARRAY_SUFFIXES = (".npz", ".npy")
MAX_FEATURE_BYTES = 64 * 1024**2  # For one image. 100 regions of 2,048 values take 0.8 MB.

_ARRAY_NAMES = ("feat", "features", "feats", "x")
# A line is: image_id, image_w, image_h, num_boxes, boxes, features. The last two are float32 in base64.
_TSV_START = re.compile(rb"(?:\xef\xbb\xbf)?([^\t\r\n]+)\t\d+\t\d+\t(\d+)\t")
_MAX_LINE_BYTES = 2 * MAX_FEATURE_BYTES


def load_features(record: Record) -> NDArray[np.float32]:
    """The record's features, (regions, width). Raises ImageError if they are absent or damaged."""
    if record.features is None:
        raise ImageError(record.origin or record.id, "it has no precomputed features")
    try:
        if record.features_offset is not None:
            features = _from_tsv(record.features, record.features_offset)
        elif record.features.suffix.lower() in ARRAY_SUFFIXES:
            features = _from_array_file(record.features)
        else:
            raise ValueError(f"no features for image {record.id}")
        if features.ndim < 2 or features.size == 0:
            raise ValueError(f"expected an array of (regions, width), found the shape {features.shape}")
        if features.dtype.kind not in "fiub":
            raise ValueError(f"expected real numbers, found {features.dtype}")
        with np.errstate(over="ignore"):
            features = features.astype(np.float32)
        if not np.isfinite(features).all():
            raise ValueError("some values are not finite, or too large for float32")
    except Exception as error:  # numpy, zipfile and zlib each have their own exceptions for a damaged file.
        raise ImageError(str(record.features), getattr(error, "strerror", None) or str(error)) from error
    return features.reshape(-1, features.shape[-1])  # A grid's cells count as regions.


def is_features_tsv(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return any(_TSV_START.match(line) for line in file.read(1024).splitlines()[:2])


def tsv_offsets(path: Path) -> Iterator[tuple[str, int]]:
    """Each image id in a bottom-up TSV, with the offset of its line. Nothing is decoded."""
    with path.open("rb", buffering=1024**2) as file:
        offset = 0
        for number, line in enumerate(iter(lambda: file.readline(_MAX_LINE_BYTES), b""), 1):
            if start := _TSV_START.match(line):
                yield start[1].decode(errors="replace"), offset
            elif number > 1 and line.strip():  # The first line may be a header.
                raise CutlineError(
                    f"{path}, line {number}: expected image_id, image_w, image_h, num_boxes, boxes and features, "
                    f"separated by tabs, in under {_MAX_LINE_BYTES // 1024**2} MB"
                )
            offset += len(line)


def _from_tsv(path: Path, offset: int) -> NDArray[np.float32]:
    with path.open("rb") as file:
        file.seek(offset)
        fields = file.readline(_MAX_LINE_BYTES).rstrip().split(b"\t")
    if len(fields) < 6:
        raise ValueError("its line is cut short")
    encoded = fields[5].removeprefix(b"b'").removesuffix(b"'")  # Python 3 ports of the extractor write b'...'.
    return np.frombuffer(base64.b64decode(encoded, validate=True), "<f4").reshape(int(fields[3]), -1)


def _from_array_file(path: Path) -> NDArray[np.float32]:
    with path.open("rb") as file:
        stored = np.load(file, allow_pickle=False)
        if isinstance(stored, np.ndarray):
            return stored
        names = [name for name in _ARRAY_NAMES if name in stored.files][:1] or stored.files
        if len(names) != 1:
            raise ValueError(f"it holds the arrays {', '.join(names)}: name the one with the features 'feat'")
        if stored.zip.getinfo(f"{names[0]}.npy").file_size > MAX_FEATURE_BYTES:
            raise ValueError(f"the features are over the limit of {MAX_FEATURE_BYTES // 1024**2} MB")
        return stored[names[0]]
