"""An edited tokenizer.json is refused before the library, which would print a panic, is given it."""

import json
from functools import reduce
from operator import getitem

import pytest

from cutline.errors import CutlineError
from cutline.folder.bpe import BytePairs
from cutline.folder.vocabulary import Vocabulary

SAVED = BytePairs.learn(["a dog runs"] * 2, 300, lowercase=True).to_json()


def edited(place, value):
    saved = json.loads(SAVED)
    reduce(getitem, place[:-1], saved)[place[-1]] = value
    return json.dumps(saved)


@pytest.mark.parametrize(
    ("place", "value", "reason"),
    [
        (["model", "continuing_subword_prefix"], "##", "setting model.continuing_subword_prefix"),
        (["model", "merges", 0], ["Ġruns", "Ġruns"], "needs the token 'ĠrunsĠruns'"),
        (["model", "merges", 0], ["a", "zebra"], "needs the token 'zebra'"),
        (["model", "vocab", "a"], 5, "not numbered"),
        (["model", "vocab", "a"], 9999, "not numbered"),
        (["normalizer"], {"type": "Precompiled"}, "setting normalizer"),
        (["normalizer", "normalizers", 1, "pattern"], {"String": ""}, "setting normalizer"),
        (["truncation"], {"max_length": 2, "stride": 5, "strategy": "LongestFirst"}, "setting truncation"),
        (["decoder"], {"type": "Strip", "content": "a", "start": 5, "stop": 5}, "setting decoder"),
    ],
)
def test_an_edit_is_named(tmp_path, capfd, place, value, reason):
    (tmp_path / "tokenizer.json").write_text(edited(place, value))
    with pytest.raises(CutlineError, match=f"tokenizer.json is damaged: .*{reason}"):
        Vocabulary.read(tmp_path / "tokenizer.json")
    assert not capfd.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        SAVED.replace('"dropout"', '"continuing_subword_prefix":"##","dropout"'),
        SAVED.replace('"ignore_merges":false,', ""),
        edited(["model", "added_later"], True),
    ],
    ids=["repeated", "missing", "unknown"],
)
def test_keys_that_change_nothing_pass(text):
    assert Vocabulary.from_json(text).to_json() == SAVED
