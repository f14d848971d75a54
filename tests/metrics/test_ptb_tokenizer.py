import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from cutline.metrics.text.ptb import tokenize
from cutline.metrics.text.unspaced import is_unspaced, tokenize_by_character
from cutline.metrics.text.vocabulary import Vocabulary

PIECES = "a B dog The St no cannot 's n't 5 555 1/2 . . , - ( <b> é ’ \xa0 \t \r \x1c \x85 www com"
captions = st.lists(st.sampled_from([*PIECES.split(" "), *" " * 12]), max_size=12).map("".join)


@pytest.mark.parametrize("name", ["tokenizer_cases.json", "tokenizer_cases_coco.json"])
def test_tokens_are_those_of_the_stanford_tokenizer(golden, name):
    cases = golden(name)
    assert [" ".join(tokenize(case["input"])) for case in cases] == [case["output"] for case in cases]


def test_every_character_has_the_stanford_tokenizers_class(golden):
    table = golden("tokenizer_tables.json")["characters_between_qq_and_zz"]
    for kind, template in {"dropped": "qq zz", "own_token": "qq {} zz", "joins_word": "qq{}zz"}.items():
        for span in table[kind].split():
            for code in {int(edge, 16) for edge in span.split("-")}:
                assert " ".join(tokenize(f"qq{chr(code)}zz")) == template.format(chr(code)).lower(), hex(code)


@pytest.mark.parametrize(
    ("caption", "tokens"),
    [
        ("The cat's bowl (empty) isn't here!", "the cat 's bowl -lrb- empty -rrb- is n't here"),
        ("Capt. Ahab cannot see exit B. The end.", "capt. ahab can not see exit b the end"),
        ("one\rtwo\vthree\ffour\u2028five", "one two three four five"),
    ],
)
def test_examples(caption, tokens):
    assert tokenize(caption) == tokens.split()


@settings(max_examples=500)
@given(st.lists(captions | st.text(), min_size=1, max_size=5))
def test_looking_words_up_equals_tokenizing_each_caption(texts):
    vocabulary = Vocabulary()
    sentences = vocabulary.tokenize(texts, np.zeros(len(texts), bool))
    assert [[vocabulary.words[id] for id in sentences[row]] for row in range(len(texts))] == [*map(tokenize, texts)]


def test_unspaced_scripts_are_split_by_character():
    assert tokenize_by_character("3个男孩穿T-shirt，在玩。") == ["3", "个", "男", "孩", "穿", "t-shirt", "在", "玩"]
    assert tokenize_by_character("犬が 走る、") == tokenize_by_character("犬か\u3099走る") == list("犬が走る")
    assert is_unspaced(["สุนัขวิ่ง"])
    assert not is_unspaced(["a sign reading 東京 in red"])
    assert not is_unspaced(["강아지 한 마리", "một con chó"])
