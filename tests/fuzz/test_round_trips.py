"""Text comes back as it went in."""

import csv
import io
import json
import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutline.data.annotations import read_annotations
from cutline.folder.bpe import BytePairs
from cutline.folder.vocabulary import Vocabulary
from cutline.metrics.meteor.normalize import normalize
from cutline.metrics.text.ptb import tokenize
from cutline.metrics.text.unspaced import tokenize_by_character

MARKS = [*"aB1 .,;|-'\"\t\n\r#@<>/&_()\xa0\xad\x1c\x85\u2028\u0301’狗İ", "dog", "n't", "www.", "&amp;", "<end>"]
TEXT = st.lists(st.sampled_from(MARKS) | st.characters(codec="utf-8"), max_size=12).map("".join)
PAIRS = BytePairs.learn(["a dog", "the dog"] * 2, 270, lowercase=False)


def as_table(separator):
    def write(rows):
        csv.writer(text := io.StringIO(), delimiter=separator).writerows([("image", "caption"), *rows])
        return text.getvalue()

    return write


WRITERS = {
    **{repr(separator): as_table(separator) for separator in ",;\t|"},
    "jsonl": lambda rows: "\n".join(json.dumps({"image": i, "caption": c}, ensure_ascii=False) for i, c in rows),
    "map": lambda rows: json.dumps(dict(rows), ensure_ascii=False, indent=1),
}


@pytest.mark.parametrize("form", WRITERS)
@given(st.lists(TEXT.map("A{}".format), min_size=1, max_size=3))
def test_a_table_gives_back_its_captions(tmp_path_factory, form, captions):
    rows = [(f"{number}.jpg", caption) for number, caption in enumerate(captions)]
    path = tmp_path_factory.getbasetemp() / "table"
    path.write_bytes(WRITERS[form](rows).encode())
    found = [(record.id, *map(str.strip, record.captions)) for record in read_annotations(path, locate=False)]
    assert found == [(name, caption.strip()) for name, caption in rows]


@given(TEXT, TEXT)
def test_byte_pairs_give_back_any_text_also_when_extended_and_saved(text, lesson):
    def plain(text):
        return unicodedata.normalize("NFD", text.replace("\ufffd", "")).split()

    for pairs in (PAIRS, Vocabulary.from_json(PAIRS.extended([lesson] * 5, 20)[0].to_json())):
        [tokens] = pairs.encode([text])
        assert plain(pairs.decode(tokens)) == plain(text)
        assert not {pairs.start, pairs.end} & set(tokens)


def test_half_a_character_is_encoded_as_a_question_mark():
    assert PAIRS.encode(["a \ud83d"]) == PAIRS.encode(["a ?"])


@given(TEXT)
def test_no_token_is_empty_or_holds_a_space(text):
    tokens = tokenize(text)
    for token in [*tokens, *tokenize_by_character(text), *normalize(" ".join(tokens), {})]:
        assert token and " " not in token
