import numpy as np
import plain_metrics as plain
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cutline
from cutline.errors import UsageError
from cutline.metrics import ngrams, rouge
from cutline.metrics.arrays import sort_pairs, stable_order
from cutline.metrics.reward import CiderReward

words = st.sampled_from(["a", "dog", "on", "the", "mat"])
sentences = st.lists(words, max_size=9) | st.lists(words, min_size=62, max_size=68)
images = st.lists(st.tuples(sentences, st.lists(sentences, min_size=1, max_size=3)), min_size=2, max_size=5)


def texts(rows):
    return [" ".join(row) for row in rows]


@given(images.filter(lambda images: any(any(references) for _, references in images)), st.booleans())
def test_scores_equal_the_plain_definitions(images, in_small_parts):
    candidates, references = zip(*images, strict=True)
    with pytest.MonkeyPatch.context() as patch:
        if in_small_parts:
            patch.setattr(ngrams, "_SMALLEST_PART", 1)
            patch.setattr(rouge, "_TABLE_CELLS", 8)
            patch.setattr(rouge, "_WORDS_PER_BLOCK", 20)
        report = cutline.score(
            dict(enumerate(texts(candidates))), dict(enumerate(map(texts, references))), metrics="bleu,rouge_l,cider"
        )
    assert report.per_image["bleu4"] / 100 == pytest.approx([plain.bleu4(*image) for image in images])
    assert report.per_image["rouge_l"] / 100 == pytest.approx([plain.rouge_l(*image) for image in images])
    assert report.per_image["cider"] / 100 == pytest.approx([plain.cider(*image, references) for image in images])


@given(st.lists(st.tuples(*[st.integers(0, 3) | st.integers(0, 2**40)] * 2), min_size=1))
def test_sorting_is_right_whether_or_not_the_keys_fit_one_integer(pairs):
    major, minor = np.array(pairs).T
    assert list(zip(*sort_pairs(major, minor), strict=True)) == sorted(pairs)
    assert stable_order(major, minor).tolist() == sorted(range(len(pairs)), key=pairs.__getitem__)


@given(images, st.booleans(), st.sampled_from(["image", "caption"]), st.data())
def test_the_reward_equals_the_plain_definition(images, count_end, frequencies, data):
    references = [image[1] for image in images]
    batch = data.draw(st.lists(st.integers(0, len(images) - 1), min_size=1, max_size=3))
    sample = st.tuples(st.lists(words | st.just("axolotl"), max_size=8), st.booleans())
    samples = [data.draw(st.tuples(sample, sample)) for _ in batch]
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("cutline.metrics.reward._CAPTIONS_PER_BLOCK", 4)
        reward = CiderReward([*map(texts, references)], count_end=count_end, frequencies=frequencies)
    rewards = reward(batch, [texts(s for s, _ in row) for row in samples], [[e for _, e in row] for row in samples])

    end = ["<end>"] * count_end
    closed = [[sentence + end for sentence in image] for image in references]
    documents = closed if frequencies == "image" else [[sentence] for image in closed for sentence in image]
    expected = [
        [plain.cider(sentence + end * ended, closed[image], documents) for sentence, ended in row]
        for image, row in zip(batch, samples, strict=True)
    ]
    np.testing.assert_allclose(rewards, expected, atol=1e-9)


def test_counting_the_end_costs_only_a_caption_that_stops_mid_phrase():
    references = [["a dog on a bed"], ["two cats"], ["one red bus"]]
    samples, ended = [["a dog on a bed", "a dog on a"]], [[True, True]]
    [[whole, dangling]] = CiderReward(references)([0], samples, ended)
    [[whole_before, dangling_before]] = CiderReward(references, count_end=False)([0], samples, ended)
    assert whole == pytest.approx(whole_before)
    assert dangling < 0.9 * dangling_before


def test_the_reward_reads_chinese_by_character():
    [[close, far]] = CiderReward([["一只狗在跑"], ["两个人"]])([0], [["一只狗在睡", "两个人"]], [[True, True]])
    assert close > far == 0


@pytest.mark.parametrize("references", [[["alone"]], [["a"], []], ["a dog", "a cat"]])
def test_references_that_cannot_give_a_reward_are_refused(references):
    with pytest.raises(UsageError):
        CiderReward(references)
