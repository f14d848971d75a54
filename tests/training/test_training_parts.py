import shutil
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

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
