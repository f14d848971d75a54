import csv
import json
import subprocess
import sys
from pathlib import Path

import pytest

import cutline


def write(name, content):
    Path(name).write_text(content if isinstance(content, str) else json.dumps(content), encoding="utf-8")
    return name


def coco_results(candidates):
    return [{"image_id": id, "caption": caption} for id, caption in candidates.items()]


@pytest.fixture
def score(command, references):
    """Score results against a COCO file in which images 1 and 2 are in one domain, and 3 and 4 in another."""
    images = [{"id": id, "file_name": f"p{id}.jpg", "domain": "in" if id < 3 else "out"} for id in references]
    annotations = [{"image_id": id, "caption": text} for id, texts in references.items() for text in texts]
    write("references.json", {"images": images, "annotations": annotations})
    return lambda *arguments: command("score", *arguments, "--references", "references.json")


def test_json_holds_unrounded_scores_and_domains(score, candidates, references):
    score(write("results.json", coco_results(candidates)))  # The first run says that it indexes METEOR's tables.
    result, expected = score("results.json", "--json"), cutline.score(candidates, references)
    assert (result.status, result.err) == (0, "")
    assert result.json()["scores"] == expected.scores
    assert result.json()["signature"] == expected.signature
    assert list(result.json()["domains"]) == ["in", "out"]


@pytest.mark.parametrize(
    ("name", "head", "row"),
    [
        ("r.jsonl", "", '{{"path": "/elsewhere/p{0}.jpg", "caption": "{1}", "log_prob": -1.5}}\n'),
        ("r.jsonl", "", '{{"image_id": "{0}", "caption": "{1}"}}\n'),
        ("r.csv", "path,caption,log_prob,cut_off,error,alternative_2\n", "photos/p{0}.jpg,{1},-1.5,,,other words\n"),
        ("r.csv", "My run\n\nImage;Caption\n", "C:\\photos\\P{0}.JPG;{1}\n;\n"),
        ("r.csv", "image_id,caption\n", "p{0},{1}\n"),
        ("r.txt", "", "p{0}.jpg\t{1}\n"),
    ],
)
def test_results_in_any_form_give_the_same_scores(score, candidates, references, name, head, row):
    write(name, head + "".join(row.format(*item) for item in reversed(candidates.items())))
    assert score(name, "--json").json()["scores"] == pytest.approx(cutline.score(candidates, references).scores)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "is empty"),
        ([], "holds no captions"),
        (coco_results({1: "a", 9: "b", 10: "c"}), "no references for 2 results ('9', '10') of the 3"),
        (coco_results({1: "a", "1": "b", 2: "c"}), "duplicate results for 1 image ('1')"),
        ([{"image_id": 1, "caption": ["a", "b"]}], "has 2 captions"),
        ([{"caption": "a"}], "names no image"),
        ([{"image_id": 1, "bbox": [1, 2, 3, 4]}], "no caption column"),
        ('[{"image_id": 1, ', "not valid JSON"),
    ],
)
def test_bad_results_are_refused(score, content, message):
    result = score(write("results.json", content))
    assert (result.status, result.out) == (1, "")
    assert message in result.err


@pytest.mark.parametrize(
    "arguments",
    [["--metrics", "blue"], ["--per-image", "x.txt"], ["--per-image", "r.jsonl"], ["r.jsonl"], ["--resamples", "1"]],
)
def test_wrong_usage(score, arguments):
    write("r.jsonl", {"image_id": 1, "caption": "a"})
    assert score("r.jsonl", *arguments).status == 2


def test_references_are_required(command):
    assert command("score", "results.json").status == 2


def test_failed_images_are_left_out_and_named(score):
    rows = {"path": "p1.jpg", "caption": "a"}, {"path": "p2.jpg", "caption": ""}, {"path": "p3.jpg", "error": "cut"}
    result = score(write("r.jsonl", "\n".join(map(json.dumps, rows))), "--json")
    assert result.json()["images"] == 2
    assert "'p3.jpg'" in result.err
    assert "2 of the 4" in result.err


def test_folders_tell_equal_names_apart(command):
    write("references.csv", "image,caption\ncats/1.jpg,a cat\ndogs/1.jpg,a dog\n")
    arguments = "r.csv", "--references", "references.csv", "--metrics", "rouge_l", "--json"
    write("r.csv", "path,caption\n/x/dogs/1.jpg,a dog\n/x/cats/1.jpg,a cat\n")
    assert command("score", *arguments).json()["scores"] == {"rouge_l": 100}
    write("r.csv", "path,caption\n1.jpg,a dog\n")
    assert "could be any of 2 images" in command("score", *arguments).err


def test_coco_file_names_match_ids(command):
    write("references.json", {"annotations": coco_results({42: "a cat", 7: "a dog"})})
    write("r.csv", "path,caption\nCOCO_val2014_000000000042.jpg,a cat\n000000000007.jpg,a dog\n")
    assert command("score", "r.csv", "--references", "references.json", "--json").json()["scores"]["rouge_l"] == 100


@pytest.mark.parametrize(
    ("scored", "options", "start"),
    [
        ("abcde", [], "split:test|images:2|"),
        ("cd", [], "split:val|images:2|"),
        ("abcde", ["--split", "val"], "split:val|images:2|"),
        ("abcde", ["--split", "all"], "images:5|"),
    ],
)
def test_splits_are_honoured(command, scored, options, start):
    splits = dict(zip("abcde", ["test", "test", "val", "val", "train"], strict=True))
    write("data.csv", "image,caption,split\n" + "".join(f"{n}.jpg,a {n},{split}\n" for n, split in splits.items()))
    write("r.csv", "path,caption\n" + "".join(f"{name}.jpg,a {name}\n" for name in scored))
    result = command("score", "r.csv", "--references", "data.csv", "--json", *options)
    assert result.json()["signature"].startswith(start)
    assert ("left out 3 results" in result.err) == (len(scored) > result.json()["images"])


def test_several_files_are_compared(score, candidates):
    files = write("a.json", coco_results(candidates)), write("b.json", coco_results(candidates | {4: "a plate"}))
    systems = score(*files, "--json", "--confidence").json()["systems"]
    assert "p_values" not in systems["a.json"]
    assert (
        systems["b.json"]["p_values"].keys()
        == systems["b.json"]["intervals"].keys()
        == systems["b.json"]["scores"].keys()
    )
    lines = score(*files).out.splitlines()
    assert lines[0].split() == ["a.json", "b.json"]
    assert lines[1].split() == ["BLEU-1", *(f"{system['scores']['bleu1']:.2f}" for system in systems.values()), "p=1"]


@pytest.mark.parametrize("name", ["scores.csv", "scores.jsonl"])
def test_per_image_scores_can_be_scored_again(score, candidates, name):
    first = score(write("r.json", coco_results(candidates | {4: "=1+1\rpasta"})), "--json", "--per-image", name).json()
    with Path(name).open(newline="", encoding="utf-8") as file:
        rows = list(csv.DictReader(file) if name.endswith("csv") else map(json.loads, file))
    assert rows[3]["caption"] == "'" * name.endswith("csv") + "=1+1\rpasta"
    assert sum(float(row["cider"]) for row in rows) / 4 == pytest.approx(first["scores"]["cider"])
    assert score(name, "--json").json() == first


def test_word_metrics_need_neither_torch_nor_java(score, candidates):
    program = "import sys; sys.modules['torch'] = None; from cutline.cli import main; main()"
    arguments = "score", write("r.json", coco_results(candidates)), "--references", "references.json"
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PATH", "")
        assert b"METEOR" in subprocess.check_output([sys.executable, "-c", program, *arguments])


def test_a_result_from_another_splits_folder_has_no_references(command):
    write("references.csv", "image,caption\ntest/1.jpg,A dog\ntest/2.jpg,A cat\n")
    write("results.csv", "path,caption\ntrain/1.jpg,A dog\ntrain/2.jpg,A cat\n")
    result = command("score", "results.csv", "--references", "references.csv")
    assert result.status == 1 and "no references for 2 results" in result.err


def test_a_path_outranks_an_id_guessed_from_it(command):
    names, texts = ["000000000001.jpg", "000000000002.jpg"], ["a dog runs on grass", "two cats sleep in bed"]
    images = [{"id": 2 - index, "file_name": name} for index, name in enumerate(names)]
    write("references.json", {"images": images, "annotations": coco_results({2: texts[0], 1: texts[1]})})
    write("results.json", [{"image_id": i + 1, "path": names[i], "caption": texts[i]} for i in range(2)])
    result = command("score", "results.json", "--references", "references.json", "--metrics", "rouge_l", "--json")
    assert result.json()["scores"] == {"rouge_l": 100}


def test_an_unreadable_image_costs_only_the_default_clip_score(score, candidates):
    Path("pictures").mkdir()
    for id in candidates:
        write(f"pictures/p{id}.jpg", "")
    result = score(write("results.json", coco_results(candidates)), "--images", "pictures", "--json")
    assert "cider" in result.json()["scores"] and "CLIPScore is left out" in result.err
