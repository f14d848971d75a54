"""Scores pinned to outside truths: pycocoevalcap's stored and live outputs, and agreement with people."""

import random
import shutil
from collections import defaultdict

import numpy as np
import pytest
from scipy.stats import kendalltau

import cutline

NAMES = {f"Bleu_{n}": f"bleu{n}" for n in range(1, 5)} | {"METEOR": "meteor", "ROUGE_L": "rouge_l", "CIDEr": "cider"}
RESULTS = [
    *(f"karpathy_test_results_{model}.json" for model in ("show_and_tell", "gan")),
    *(f"thumb/results_{model}.json" for model in ("up_down", "unified_vlp", "vinvl_base", "vinvl_large", "human")),
    "messy/results.json",
]


@pytest.fixture(scope="module")
def flickr(shared):
    lines = (shared / "data/flickr8k/Flickr8k.token.txt").read_text().splitlines()
    captions = dict(line.split("\t") for line in lines)
    by_image = defaultdict(list)
    for name, caption in captions.items():
        by_image[name.partition("#")[0]].append(caption)
    return captions, by_image


@pytest.mark.parametrize("name", RESULTS)
def test_corpus_and_image_scores_are_those_of_pycocoevalcap(golden, name):
    expected = golden("expected.json")[name]
    references = defaultdict(list)
    for item in golden(expected["references"])["annotations"]:
        references[item["image_id"]].append(item["caption"])
    candidates = {item["image_id"]: item["caption"] for item in golden(name)}
    report = cutline.score({id: candidates[id] for id in expected["per_image"]["image_id"]}, references)
    for theirs, ours in NAMES.items():
        assert report[ours] / 100 == pytest.approx(expected["corpus"][theirs], abs=1e-9)
        np.testing.assert_allclose(report.per_image[ours] / 100, expected["per_image"][theirs], atol=1e-7, rtol=0)


def test_agreement_with_experts_is_as_published(shared, flickr):
    captions, by_image = flickr
    rows = [line.split() for line in (shared / "data/flickr8k/ExpertAnnotations.txt").read_text().splitlines()]
    rows = [(image, captions[name], ratings) for image, name, *ratings in rows if captions[name] not in by_image[image]]
    assert len(rows) == 5664
    report = cutline.score(dict(enumerate(row[1] for row in rows)), dict(enumerate(by_image[row[0]] for row in rows)))
    ratings = np.array([row[2] for row in rows], int).ravel()
    for name, published in {"bleu4": 30.8, "meteor": 41.8, "rouge_l": 32.3, "cider": 43.9}.items():
        tau = kendalltau(report.per_image[name].repeat(3), ratings, variant="c").statistic
        assert 100 * tau == pytest.approx(published, abs=0.5)


@pytest.mark.skipif(not shutil.which("java"), reason="pycocoevalcap needs Java")
def test_long_and_odd_captions_score_as_in_pycocoevalcap(flickr):
    from pycocoevalcap.bleu.bleu import Bleu
    from pycocoevalcap.cider.cider import Cider
    from pycocoevalcap.meteor.meteor import Meteor
    from pycocoevalcap.rouge.rouge import Rouge
    from pycocoevalcap.tokenizer.ptbtokenizer import PTBTokenizer

    generator, images = random.Random(0), list(flickr[1].values())
    odd = "' 's n't - -- . .. , ( ) / & \" 1 1/2 3.5 $ U.S. St. no. B. o' x-y-z a@b.org <b> :) 5a.jpg"

    def roughen(text):
        parts = [word + generator.choice(["", " "]) + generator.choice(odd.split()) for word in text.split()]
        return " ".join(generator.choices(pair, [4, 1])[0] for pair in zip(text.split(), parts, strict=True)) + " end"

    groups = [generator.sample(images, generator.choice([1, 1, 1, 2, 9])) for _ in range(400)]
    texts = [[roughen(" ".join(image[n] for image in group)) for n in range(4)] for group in groups]
    report = cutline.score(dict(enumerate(row[0] for row in texts)), dict(enumerate(row[1:] for row in texts)))

    tokens = PTBTokenizer().tokenize({id: [{"caption": text} for text in row] for id, row in enumerate(texts)})
    sides = {id: row[1:] for id, row in tokens.items()}, {id: row[:1] for id, row in tokens.items()}
    np.testing.assert_allclose(report.per_image["bleu4"] / 100, Bleu().compute_score(*sides)[1][3], atol=1e-9)
    for name, scorer in {"meteor": Meteor, "rouge_l": Rouge, "cider": Cider}.items():
        corpus, per_image = scorer().compute_score(*sides)
        assert report[name] / 100 == pytest.approx(corpus, abs=1e-9)
        np.testing.assert_allclose(report.per_image[name] / 100, per_image, atol=1e-9)
