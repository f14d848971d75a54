import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cutline
from cutline.errors import CutlineError, UsageError
from cutline.metrics.scoring import compare


def test_ids_match_as_numbers_or_text(candidates, references):
    as_text = {str(id): caption for id, caption in candidates.items()}
    assert cutline.score(as_text, references).scores == cutline.score(candidates, references).scores


def test_a_bare_string_is_one_reference(candidates, references):
    assert cutline.score(candidates, references | {4: references[4][0]}) == cutline.score(candidates, references)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({7: "x", 8: "y"}, r"no references for 2 images \('7', '8'\) of the 6"),
        ({"1": "again"}, r"more than one entry for 1 image \('1'\)"),
        ({2: None}, r"not text for 1 image \('2'\)"),
        ({2: ["a list"]}, "not text"),
        ({3: "x" * 10_001}, r"limit of 10,000 characters for 1 image \('3'\)"),
    ],
)
def test_bad_candidates_are_refused(candidates, references, change, message):
    with pytest.raises(CutlineError, match=message):
        cutline.score(candidates | change, references)


@pytest.mark.parametrize(("candidates", "references"), [({}, {1: ["a"]}), ({1: "a"}, {1: []}), ({1: "a"}, {1: [" "]})])
def test_nothing_to_score_is_refused(candidates, references):
    with pytest.raises(CutlineError):
        cutline.score(candidates, references)


@pytest.mark.parametrize(
    "options",
    [{"metrics": "blue"}, {"metrics": ""}, {"language": "English"}, {"language": "de", "metrics": "meteor"}],
)
def test_wrong_options_are_refused(candidates, references, options):
    with pytest.raises(UsageError):
        cutline.score(candidates, references, **options)


def test_a_subset_is_stated(candidates, references):
    report = cutline.score({id: candidates[id] for id in (1, 2)}, references)
    assert "images:2/4" in report.signature
    assert "2 of the 4" in report.notes[0]


def test_empty_captions_and_twice_encoded_accents_are_noted():
    notes = cutline.score({1: " ", 2: "a cafe\u0301"}, {1: ["a dog"], 2: ["a caf\xe9"]}).notes
    assert "empty for 1 image ('1')" in notes[0]
    assert "two ways in 1 word" in notes[1]


def test_one_image_alone_explains_its_cider():
    report = cutline.score({1: "a red bus"}, {1: ["A red bus."]})
    assert "cider" not in report
    assert report["rouge_l"] == report["meteor"] == pytest.approx(100)
    assert "one image alone" in report.notes[0]


@given(st.text(st.characters(exclude_categories=()) | st.sampled_from("\r\n\0|. a")), st.booleans())
def test_no_caption_disturbs_another(text, as_reference):
    candidates, references = {1: "a cat", 2: "a red bus"}, {1: ["one cat"], 2: ["a bus that is red"]}
    before = cutline.score(candidates, references, language="en").per_image
    changed = (candidates, references | {1: [text]}) if as_reference else (candidates | {1: text}, references)
    after = cutline.score(*changed, language="en").per_image
    assert all(np.isfinite(values).all() for values in after.values())
    assert all(after[name][1] == before[name][1] for name in ("bleu4", "meteor", "rouge_l"))


@pytest.mark.parametrize("text", ["", "...", "a " * 5000, "a," * 5000, "x" * 10_000, "犬" * 10_000], ids=len)
def test_extreme_captions_score(references, text):
    assert all(0 <= value < 100 for value in cutline.score(dict.fromkeys(references, text), references).values())


def test_references_without_words_score():
    assert cutline.score({1: ".", 2: "!"}, {1: ["."], 2: ["?"]})["cider"] == 0


def test_dangling_endings_are_counted(candidates, references):
    report = cutline.score(candidates | {4: "Pasta with."}, references)
    assert report.dangling == 50
    assert report.per_image["dangling"].tolist() == [0, 0, 100, 100]


def test_chinese_is_scored_by_character():
    candidates, references = {1: "一只狗在跑。", 2: "两个人"}, {1: ["一只 狗 在 草地 上 跑"], 2: ["两个男人"]}
    report = cutline.score(candidates, references)
    assert "lang:und|tok:char" in report.signature
    assert "meteor" not in report
    assert report.dangling is None
    assert report["bleu1"] == pytest.approx(100 * np.exp(1 - 12 / 8))
    assert cutline.score(candidates, references, language="zh-CN").scores == report.scores


def test_a_few_chinese_images_among_english_ones(candidates, references):
    report = cutline.score(candidates | {5: "一只狗"}, references | {5: ["一只猫"]})
    assert "lang:en|tok:ptb+char(1)" in report.signature
    assert report.per_image["rouge_l"][4] == pytest.approx(200 / 3)


def test_another_language_turns_english_metrics_off(candidates, references):
    report = cutline.score(candidates, references, language="de")
    assert "lang:de" in report.signature
    assert "meteor" not in report
    assert report.dangling is None


def test_without_the_extra_the_other_scores_appear(candidates, references, monkeypatch):
    monkeypatch.setattr("cutline.errors.find_spec", lambda name: None)
    report = cutline.score(candidates, references)
    assert list(report) == ["bleu1", "bleu2", "bleu3", "bleu4", "rouge_l", "cider"]
    assert len(report.notes) == 1
    assert "[meteor]" in report.notes[0]
    with pytest.raises(CutlineError, match="meteor extra"):
        cutline.score(candidates, references, metrics="meteor")


def test_domains_share_the_whole_sets_weights(candidates, references):
    report = cutline.score(candidates, references, domains={1: "in", 2: "in", 3: "out"})
    alone = cutline.score({id: candidates[id] for id in (1, 2)}, references)
    assert list(report.domains) == ["in", "out"]
    assert all(report.domains["in"][name] == pytest.approx(alone[name]) for name in ("bleu2", "meteor", "rouge_l"))
    assert report.domains["in"]["cider"] == pytest.approx(report.per_image["cider"][:2].mean())


def random_captions(generator, images):
    return {id: " ".join(generator.choice(list("bcdefg"), 6)) for id in range(images)}


def test_the_interval_of_a_mean_is_the_textbook_one():
    generator = np.random.default_rng(0)
    candidates, references = random_captions(generator, 400), random_captions(generator, 400)
    report = cutline.score(candidates, references, metrics="rouge_l", confidence=True, resamples=4000)
    reach = 1.96 * report.per_image["rouge_l"].std() / 20
    assert np.subtract(report.intervals["rouge_l"], report["rouge_l"]) == pytest.approx([-reach, reach], rel=0.08)
    again = cutline.score(candidates, references, metrics="rouge_l", confidence=True, resamples=4000)
    assert again.intervals == report.intervals


def test_p_values_approach_those_of_trying_every_swap():
    generator = np.random.default_rng(1)
    first, second, references = (random_captions(generator, 6) for _ in range(3))
    second |= {id: references[id] for id in (0, 1)}

    def gap(swaps):
        sides = [{id: pair[swap][id] for id, swap in enumerate(swaps)} for pair in ((first, second), (second, first))]
        return abs(np.subtract(*(cutline.score(side, references, metrics="bleu")["bleu2"] for side in sides)))

    gaps = np.array([gap(swaps) for swaps in itertools.product((0, 1), repeat=6)])
    reports = compare({"first": first, "second": second, "same": first}, references, resamples=20_000)
    assert reports["second"].p_values["bleu2"] == pytest.approx(np.mean(gaps >= gaps[0] - 1e-9), abs=0.015)
    assert set(reports["same"].p_values.values()) == {1}
    assert not reports["first"].p_values
    assert reports["second"].scores == pytest.approx(cutline.score(second, references).scores)


def test_systems_must_cover_the_same_images(candidates, references):
    with pytest.raises(CutlineError, match=r"same images.* 3 images"):
        compare({"all": candidates, "one": {1: "a bird"}}, references)


def test_an_unlisted_language_code_still_scores_unspaced_text_by_character():
    candidates, references = {1: "犬が草の上を走る", 2: "猫が寝る"}, {1: ["犬が芝生を走る"], 2: ["猫が寝ている"]}
    assert (
        cutline.score(candidates, references, language="jp")["bleu1"]
        == cutline.score(candidates, references)["bleu1"]
        > 0
    )


@pytest.mark.parametrize(("text", "garbled"), [("ಒಂದು ನಾಯಿ", True), ("एक कुत्ता", False), ("một con chó ❤️", False)])
def test_a_script_that_the_tokenizer_garbles_is_named(text, garbled):
    notes = cutline.score({1: text}, {1: [text]}, metrics="bleu").notes
    assert any("unreliable" in note for note in notes) == garbled


def test_asking_for_a_score_that_was_left_out_says_why():
    with pytest.raises(KeyError, match="one image alone"):
        cutline.score({1: "a dog"}, {1: ["a dog"]}, metrics="bleu,cider")["cider"]
