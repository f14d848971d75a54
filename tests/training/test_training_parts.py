import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutline.data.annotations import read_annotations
from cutline.data.records import Record
from cutline.data.splits import hold_out
from cutline.errors import CutlineError
from cutline.training.batches import Batches
from cutline.training.cache import cache_rows
from cutline.training.dataset import gather
from cutline.training.optimizers import Optimizers
from cutline.training.recipe import Stage, read_recipe


def cached_squares(items, computed, settings="test"):
    def compute(chunk):
        computed.extend(chunk)
        return np.array(chunk)[:, None] ** [1, 2]

    return cache_rows("", items, compute, identify=int, settings=settings, shard_size=8)


@given(st.lists(st.integers(0, 9), min_size=1))
def test_cached_rows_come_back_in_the_order_asked(rows):
    assert cached_squares(range(10), [])[np.array(rows)].tolist() == [[row, row**2] for row in rows]


def test_only_changed_or_damaged_shards_are_computed():
    shards, computed = cached_squares(range(1000, 1200), []).shards, []
    cached_squares(range(1000, 1200), computed)
    assert not computed
    shards[-1].write_bytes(shards[-1].read_bytes()[:-8])
    assert cached_squares(range(1001, 1200), computed)[np.array([0, 198])][:, 0].tolist() == [1001, 1199]
    assert 1199 in computed and len(computed) < 30
    assert not set(cached_squares(range(1000, 1200), [], settings="other").shards) & set(shards)


def test_a_full_disk_is_refused_before_any_work(monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=100))
    with pytest.raises(CutlineError, match="CUTLINE_CACHE"):
        cached_squares(range(300, 400), [])


@given(count=st.integers(1, 40), size=st.integers(1, 50), pass_size=st.integers(1, 9), processes=st.integers(1, 4))
def test_every_example_is_seen_once_an_epoch_however_a_step_is_shared(count, size, pass_size, processes):
    batches = Batches(SimpleNamespace(lengths=np.arange(count) % 7, captions_per_example=1), size, pass_size, [0])
    seen = [work.examples for step in range(count) for work in batches.passes(step, at_least=processes)]
    assert np.bincount(np.concatenate(seen)).tolist() == [min(size, count)] * count
    assert max(map(len, seen)) <= pass_size


def test_the_transformer_schedule_is_vaswanis():
    schedule = SimpleNamespace(stage=Stage(schedule="transformer", warmup_steps=4000), steps=100_000)
    for step in (1, 100, 4000, 50_000):
        expected = 384**-0.5 * min(step**-0.5, step * 4000**-1.5)
        assert 8.07e-4 * Optimizers.rate_share(schedule, step - 1) == pytest.approx(expected, rel=1e-3)


def test_nothing_held_out_is_trained_on(walls, tmp_path):
    shutil.copytree(walls.parent, tmp_path, dirs_exist_ok=True)
    shutil.copy(tmp_path / "red0.png", tmp_path / "copy.png")
    splits = {"red0.png": "test", "green1.png": "val", "blue2.png": "val", "copy.png": "train", "red4.png": "train"}
    rows = "".join(f"{name},A wall.,{split}\n" for name, split in splits.items())
    (tmp_path / "parts.csv").write_text(f"image,caption,split\n{rows}")
    (tmp_path / "more.csv").write_text("image,caption\ngreen1.png,A leak.\nred8.png,A wall.\n")
    dataset = gather([tmp_path / "parts.csv", tmp_path / "more.csv"], None, None, read_recipe("fine-tune", {}))
    assert [record.id for record in dataset.train] == ["red4.png", "red8.png"]
    assert [record.id for record in dataset.val] == ["green1.png", "blue2.png"]


def test_files_named_for_their_parts_are_not_pooled(walls):
    header, *rows = walls.read_text().splitlines()
    parts = {"train": rows[:24], "val": rows[24:32], "test": rows[32:]}
    for name, part in parts.items():
        walls.with_name(f"walls_{name}.csv").write_text("\n".join([header, *part]))
    dataset = gather([walls.with_name(f"walls_{name}.csv") for name in parts], None, None, read_recipe("fine-tune", {}))
    assert (len(dataset.train), len(dataset.val)) == (12, 4)


def test_an_images_folder_that_nothing_matches_is_refused(walls, tmp_path):
    (tmp_path / "skus.csv").write_text("sku,caption\n" + "".join(f"x{n},A wall.\n" for n in range(9)))
    with pytest.raises(CutlineError, match="names no image"):
        gather([tmp_path / "skus.csv"], None, walls.parent, read_recipe("fine-tune", {}))


def test_growing_or_sorted_data_keeps_its_validation_images():
    records = [Record(f"{number}.jpg", ("A wall.",)) for number in range(220)]
    first = set(hold_out(records[:200], 20, seed=0)[1])
    assert set(hold_out(records[:200][::-1], 20, seed=0)[1]) == first
    assert len(set(hold_out(records, 22, seed=0)[1]) & set(records[:200]) - first) <= 2


def test_large_groups_still_give_enough_validation_images():
    records = [Record(str(number), ("A wall.",), group=str(min(number // 50, 4))) for number in range(201)]
    assert len(hold_out(records, 20, seed=0)[1]) == 51


def test_a_missing_image_is_not_taken_from_another_split(tmp_path):
    (tmp_path / "train").mkdir()
    (tmp_path / "train/1.jpg").touch()
    (tmp_path / "a.csv").write_text("image,caption\ntest/1.jpg,A wall.\n")
    assert read_annotations(tmp_path / "a.csv")[0].image == tmp_path / "test/1.jpg"


def test_a_split_list_may_name_folders_that_the_table_leaves_out(tmp_path):
    (tmp_path / "a.csv").write_text("image,caption\na.jpg,A wall.\nb.jpg,A door.\n")
    (tmp_path / "test.txt").write_text("images/a.jpg\n")
    assert [record.split for record in read_annotations(tmp_path / "a.csv")] == ["test", "train"]
