"""The one record that every annotation reader yields."""

from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True, slots=True)
class Record:
    """An image with all its captions."""

    id: str  # The data set's image id, else the image's path as the file spells it. 42 and "42" are both "42".
    captions: tuple[str, ...]
    image: Path | None = None  # None for captions that come without an image.
    split: str | None = None  # "train", "val" or "test" where the data set says so.
    group: str | None = None  # Images of one group stay on one side of a split.
    domain: str | None = None  # Scores are also reported for each domain, as in nocaps.
    features: Path | None = None  # Precomputed region features, used in place of the image.
    origin: str = ""  # Where to find it, for messages: "photos.csv, line 12".
    caption_lines: tuple[int, ...] = ()  # For each caption, the number that ends its own origin. Empty if unknown.
    features_offset: int | None = None  # Where its line starts, in bytes, when `features` is a bottom-up TSV.

    @property
    def file(self) -> Path | None:
        """What a model is shown: the features if there are any, else the image. None for captions alone."""
        return self.features or self.image
