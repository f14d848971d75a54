"""The metrics written the obvious way, one sentence at a time. Sentences are lists of words."""

import math
from collections import Counter


def ngrams(words, n):
    return Counter(tuple(words[i : i + n]) for i in range(len(words) - n + 1))


def bleu4(candidate, references):
    product = 1.0
    for n in range(1, 5):
        matches = sum(min(k, max(ngrams(r, n)[gram] for r in references)) for gram, k in ngrams(candidate, n).items())
        product *= (matches + 1e-15) / (max(0, len(candidate) - n + 1) + 1e-9)
    closest = min(map(len, references), key=lambda length: (abs(length - len(candidate)), length))
    ratio = (len(candidate) + 1e-15) / (closest + 1e-9)
    return product**0.25 * (math.exp(1 - 1 / ratio) if ratio < 1 else 1)


def lcs(first, second):
    row = [0] * (len(second) + 1)
    for word in first:
        above, row = row, [0]
        for j, other in enumerate(second):
            row.append(above[j] + 1 if word == other else max(above[j + 1], row[j]))
    return row[-1]


def rouge_l(candidate, references):
    candidate, references = candidate or [""], [reference or [""] for reference in references]
    precision = max(lcs(candidate, r) / len(candidate) for r in references)
    recall = max(lcs(candidate, r) / len(r) for r in references)
    return 2.44 * precision * recall / (recall + 1.44 * precision) if recall else 0


def cider(candidate, references, documents):
    """A document is a list of sentences."""
    total = 0
    for n in range(1, 5):
        frequency = Counter(gram for document in documents for gram in {g for s in document for g in ngrams(s, n)})
        own, *others = (
            {gram: k * math.log(len(documents) / max(1, frequency[gram])) for gram, k in ngrams(words, n).items()}
            for words in [candidate, *references]
        )
        for other, reference in zip(others, references, strict=True):
            overlap = sum(min(own[gram], other[gram]) * other[gram] for gram in own.keys() & other.keys())
            norms = math.hypot(*own.values()) * math.hypot(*other.values())
            gap = max(0, len(candidate) - 1) - max(0, len(reference) - 1)
            total += overlap / (norms or 1) * math.exp(-(gap**2) / 72)
    return 10 * total / 4 / len(references)
