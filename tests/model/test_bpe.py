import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from cutline.data.sentences import as_sentence
from cutline.folder.bpe import BytePairs

ENGLISH = BytePairs.learn(["A dog runs on the grass.", "A cat sits on the mat."] * 5, 400, lowercase=False)
FOREIGN = ["Größe 42, Öko-Baumwolle.", "一只狗在草地上跑", "một con chó", "An axolotl on the grass."]
GROWN, PARTS = ENGLISH.extended(FOREIGN * 5, most=1000)


@pytest.mark.parametrize("vocabulary", [ENGLISH, GROWN], ids=["learnt", "extended"])
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="\ufffd")) | st.sampled_from([*FOREIGN, "<end>"]))
def test_any_text_round_trips(vocabulary, text):
    [tokens] = vocabulary.encode([text])
    assert vocabulary.decode(tokens) == " ".join(unicodedata.normalize("NFC", text).split())
    assert not {vocabulary.start, vocabulary.end} & set(tokens)


def test_extension_keeps_known_tokens_and_shortens_new_words():
    assert GROWN.encode(["A dog runs on the mat."]) == ENGLISH.encode(["A dog runs on the mat."])
    assert GROWN.count(["axolotl", "一只狗在草地上跑"]) == [2, 2]
    assert len(GROWN) == len(ENGLISH) + len(PARTS)
    for token, parts in enumerate(PARTS, len(ENGLISH)):
        assert GROWN.decode([token]) == ENGLISH.decode(parts)


def test_extension_obeys_its_limit_and_needs_no_new_words():
    assert len(ENGLISH.extended(FOREIGN * 5, most=3)[0]) == len(ENGLISH) + 3
    assert len(ENGLISH.extended(FOREIGN * 5, most=0)[0]) == len(ENGLISH)
    assert len(ENGLISH.extended(["A dog."], most=10)[0]) == len(ENGLISH)


def test_lower_case_is_a_choice():
    lower = BytePairs.learn(["A Dog"], 300, lowercase=True)
    assert lower.decode(lower.encode(["A Dog"])[0]) == "a dog"


def test_a_character_cut_in_half_is_dropped():
    assert ENGLISH.decode(ENGLISH.encode(["一只"])[0][:-1]) == "一"


@pytest.mark.parametrize(
    ("typed", "sentence"),
    [
        (" a dog , running \n", "A dog, running."),
        ("A MAN RIDING A HORSE", "A man riding a horse."),
        ("A view of Big Ben at night..", "A view of Big Ben at night."),
        ("is it a cat ?", "Is it a cat?"),
        (" . ", ""),
    ],
)
def test_sentences(typed, sentence):
    assert as_sentence(typed) == sentence


def test_a_huge_word_is_not_learnt_from():
    learnt = BytePairs.learn(["z" * 2000, "dog " * 500] * 2, 300, lowercase=False).ids()
    assert "Ġdog" in learnt and "zz" not in learnt
