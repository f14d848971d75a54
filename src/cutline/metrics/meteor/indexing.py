"""Turn the tables that METEOR ships with into arrays that can be searched on disk. This runs once."""

import gzip
import json
from collections import defaultdict
from collections.abc import Iterator
from itertools import count, islice
from pathlib import Path
from zipfile import ZipFile

import numpy as np

from cutline.metrics.arrays import Array, Ragged, stable_order
from cutline.metrics.meteor.stems import stems_of


def write_index(jar: Path, paraphrases: Path, folder: Path) -> None:
    """See `Tables` for what each array holds."""
    with ZipFile(jar) as archive:
        synset_lines, exception_lines, function_words, prefix_lines = (
            archive.read(name).decode().splitlines()
            for name in (
                "synonym/english.synsets",
                "synonym/english.exceptions",
                "function/english.words",
                "nonbreaking/english.prefixes",
            )
        )
    synsets = {word: [*map(int, ids.split())] for word, ids in zip(synset_lines[::2], synset_lines[1::2], strict=True)}
    bases = defaultdict(list)
    for base, forms in zip(exception_lines[::2], exception_lines[1::2], strict=True):
        for form in forms.split():
            bases[form].append(base)
    prefixes = {line.split()[0]: "#NUMERIC_ONLY#" in line for line in prefix_lines if line.strip() and line[0] != "#"}

    phrases, sources, targets = _read_paraphrases(paraphrases)
    # WordNet joins the words of a phrase with "_", which never survives normalizing.
    listed = {word for word in (*synsets, *bases) if "_" not in word}
    words = sorted(listed | {word for phrase in phrases for word in phrase.split()})
    numbers = {word: number for number, word in enumerate(words)}
    trie, nodes = _build_trie(Ragged.of(_spell(phrases, numbers)), len(words))
    sources, targets = nodes[sources], nodes[targets]
    senses = Ragged.of(synsets.get(word, []) for word in words)
    base_senses = Ragged.of([id for base in bases.get(word, []) for id in synsets.get(base, [])] for word in words)

    arrays = {
        "words": np.array([word.encode() for word in words]),
        "stems": np.array([stem.encode() for stem in stems_of(words)]),
        "irregular": np.array([word in bases for word in words]),
        "synsets": senses.values,
        "synsets_edges": _edges(senses.lengths),
        "irregular_synsets": base_senses.values,
        "irregular_synsets_edges": _edges(base_senses.lengths),
        "trie": trie,
        "paraphrases": targets[stable_order(sources)],
        "paraphrases_edges": _edges(np.bincount(sources, minlength=len(words) + len(trie))),
    }
    folder.mkdir()
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    (folder / "lists.json").write_text(json.dumps({"function_words": function_words, "prefixes": prefixes}))


def _read_paraphrases(path: Path) -> tuple[list[str], Array, Array]:
    """The distinct phrases, and each record's source and target among them. A record's first line is not needed."""
    numbers: dict[str, int] = defaultdict(count().__next__)
    blocks = []
    with gzip.open(path, "rt", encoding="utf-8", newline="\n") as file:
        while lines := list(islice(file, 300_000)):
            del lines[::3]
            blocks.append(np.fromiter(map(numbers.__getitem__, lines), np.int32))
    records = np.concatenate(blocks)
    return list(numbers), records[::2], records[1::2]


def _spell(phrases: list[str], numbers: dict[str, int]) -> Iterator[tuple[int, ...]]:
    return (tuple(map(numbers.__getitem__, phrase.split())) for phrase in phrases)


def _build_trie(phrases: Ragged, words: int) -> tuple[Array, Array]:
    """The sorted keys of the trie, and each phrase's node."""
    nodes = phrases.values[phrases.starts].astype(np.int64)
    levels: list[Array] = []
    for depth in range(1, phrases.lengths.max()):
        longer = phrases.lengths > depth
        keys, inverse = np.unique(
            nodes[longer] * words + phrases.values[phrases.starts[longer] + depth], return_inverse=True
        )
        nodes[longer] = words + sum(map(len, levels)) + inverse
        levels.append(keys)
    return np.concatenate(levels), nodes.astype(np.int32)


def _edges(lengths: Array) -> Array:
    return np.append(0, lengths.cumsum()).astype(np.int32)
