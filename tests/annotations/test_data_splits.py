from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutline.data.records import Record
from cutline.data.splits import hold_out, select_split, without_overlap
from cutline.errors import CutlineError, UsageError


def record(key, image=None, **details):
    return Record(str(key), ("A dog",), image, **details)


@pytest.mark.parametrize(
    ("present", "asked", "chosen", "name"),
    [
        (["train", "val", "test"], None, ["test"], "test"),
        (["train", "val"], None, ["val"], "val"),
        ([None, None], None, [None, None], None),
        (["train", "val", "test"], "Dev", ["val"], "val"),
        (["train", "val", "test"], "validation, test", ["val", "test"], "val,test"),
        (["train", None], "all", ["train", None], None),
    ],
)
def test_select_split(present, asked, chosen, name):
    records, found = select_split([record(0, split=split) for split in present], asked)
    assert ([one.split for one in records], found) == (chosen, name)


def test_an_absent_split_lists_those_present():
    with pytest.raises(UsageError, match="no split 'test': choose from train, val, all"):
        select_split([record(0, split="val"), record(1, split="train")], "test")


def test_the_seed_decides():
    records = [record(key) for key in range(50)]
    assert hold_out(records, 10, 1) == hold_out(records, 10, 1) != hold_out(records, 10, 2)
    assert [len(part) for part in hold_out(records, 10, 1)] == [40, 10]
    assert [len(part) for part in hold_out(records, 99, 1)] == [1, 49]


def test_copies_stay_together(picture):
    records = [record(key, picture(f"{key}.jpg", look=str(key % 5))) for key in range(10)]
    for seed in range(10):
        _, val = hold_out(records, 3, seed)
        assert [int(one.id) for one in val] == [int(val[0].id), int(val[0].id) + 5]


def test_one_group_cannot_be_split():
    with pytest.raises(CutlineError, match="one image or one group"):
        hold_out([record(key, group="x") for key in range(3)], 1, 0)


@given(st.lists(st.tuples(st.integers(0, 20), st.none() | st.sampled_from("abcd"))), st.integers(1, 9), st.integers())
def test_no_image_or_group_is_on_both_sides(pairs, count, seed):
    pairs = [*pairs, (98, None), (99, None)]
    records = [record(key, Path(f"absent/{image}.jpg"), group=group) for key, (image, group) in enumerate(pairs)]
    train, val = hold_out(records, count, seed)
    assert train and 1 <= len(val) <= count
    assert sorted(train + val, key=lambda one: int(one.id)) == records
    assert not {one.image for one in train} & {one.image for one in val}
    assert {one.group for one in train} & {one.group for one in val} <= {None}


def test_without_overlap(picture):
    held_out = [record("held", picture("held.jpg", look="dog")), record("text")]
    leaks = [record(1, held_out[0].image), record(2, picture("copy.jpg", look="dog")), record("held"), record("text")]
    others = [record("held", picture("same id and size.jpg", look="cat")), record(3)]
    assert without_overlap(leaks + others, held_out) == others
