"""Choose, make and separate the train, val and test parts of a data set."""

from collections.abc import Sequence

from cutline.data.records import Record
from cutline.errors import UsageError

SPLIT_SPELLINGS = {
    **dict.fromkeys(["train", "training", "restval"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "dev", "development", "eval"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


def select_split(records: Sequence[Record], split: str | None) -> tuple[list[Record], str | None]:
    """The records of a split such as "dev", "val,test" or "all", and its name.

    None means the test part, else the val part, else everything; the name is None when everything is taken.
    """
    present = {record.split for record in records if record.split}
    if split is None:
        split = next((name for name in ("test", "val") if name in present), "all")
    spellings = [name.strip().lower() for name in split.split(",")]
    if spellings == ["all"]:
        return list(records), None
    names = list(dict.fromkeys(SPLIT_SPELLINGS.get(name, name) for name in spellings))
    for name in names:
        if name not in present:
            choices = ", ".join([*sorted(present), "all"])
            raise UsageError(f"the data has no split {name!r}: choose from {choices}")
    return [record for record in records if record.split in names], ",".join(names)
