import shutil

import pytest

import cutline


def test_a_new_model_and_its_fine_tune_caption_on_their_graphs_as_on_torch(train_tiny, walls, tmp_path):
    shape = {"architecture.streams": ["grid", "summary"], "architecture.fusion": "parallel"}
    train_tiny(tmp_path / "new", shape | {"graphs": True, "max_steps": 10})
    longer = walls.with_name("longer.csv")
    longer.write_text(walls.read_text().replace("A ", "Quite a remarkably, thoroughly and very evenly "))
    train_tiny(tmp_path / "tuned", {"max_steps": 10, "keep": "last"}, data=longer, start=tmp_path / "new")

    photos = sorted(walls.parent.glob("[rgy]*.png"))[::3]
    for name in ("new", "tuned"):
        shutil.copytree(tmp_path / name, tmp_path / f"{name}-plain", ignore=shutil.ignore_patterns("graphs"))
        graphs, rounded, plain = (
            list(cutline.load(tmp_path / folder, precision=precision, device="cpu").caption_many(photos))
            for folder, precision in [(name, "float32"), (name, "int8"), (f"{name}-plain", "float32")]
        )
        assert [each.text for each in graphs] == [each.text for each in plain]
        assert [each.log_prob for each in graphs] == pytest.approx([each.log_prob for each in plain], abs=1e-3)
        assert [each.log_prob for each in rounded] == pytest.approx([each.log_prob for each in plain], rel=0.1)
    for graph in (tmp_path / "new/graphs").iterdir():
        assert b".py" not in graph.read_bytes(), "a graph must not record source paths"
