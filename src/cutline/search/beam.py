"""Batched beam search.

Hypotheses are ranked by the plain sum of their log-probabilities. One that has ended keeps its place in the beam until
better ones push it out. Scores never rise, so an image is done, exactly, once its leading hypotheses have all ended.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, Self

from cutline.folder.config import ModelConfig
from cutline.folder.vocabulary import Vocabulary
from cutline.search.state import Array, State

# From tokens (images, beams) and a State, log-probabilities (images, beams, vocabulary) that the search may overwrite.
Step = Callable[[Array, Any], tuple[Array, Any]]


@dataclass(frozen=True, slots=True, kw_only=True)
class Search:
    start: int
    end: int
    max_tokens: int
    beam: int
    top: int = 1  # How many hypotheses to return for each image.
    no_repeat_ngram: int = 0
    banned: tuple[int, ...] = ()  # Tokens that no caption holds.
    may_be_empty: bool = False
    padding: int | None = None  # A token that the decoder neither sees nor predicts anything from.

    @classmethod
    def of(cls, config: ModelConfig, vocabulary: Vocabulary, **options: Any) -> Self:
        limit = min(config.architecture.max_tokens, config.search_tokens or math.inf)
        search = cls(start=vocabulary.start, end=vocabulary.end, max_tokens=int(limit), **options)
        if config.unrestricted_search:
            return replace(search, may_be_empty=True, padding=vocabulary.padding)
        special = vocabulary.start, vocabulary.unknown, vocabulary.padding
        return replace(search, banned=tuple(token for token in special if token is not None))


@dataclass(frozen=True, slots=True)
class Hypothesis:
    tokens: tuple[int, ...]  # Without the start and end tokens.
    log_prob: float
    ended: bool


def beam_search(step: Step, state: State, search: Search) -> list[list[Hypothesis]]:
    """For each image of `state`, its `search.top` best hypotheses, best first."""
    xp, device, count = state.xp, state.device, state.images
    results: list[list[Hypothesis]] = [[] for _ in range(count)]
    live = xp.arange(count, device=device)  # The images that are still searched.
    history = xp.full((count, 1, 1), search.start, dtype=xp.int64, device=device)  # (images, beams, length)
    scores = xp.zeros((count, 1), dtype=xp.float32, device=device)
    ended = xp.zeros((count, 1), dtype=xp.bool, device=device)

    for length in range(1, search.max_tokens + 1):
        log_probs, state = step(history[:, :, -1], state)
        if search.padding is not None:
            padded = history[:, :, -1] == search.padding
            log_probs[padded] = -math.log(log_probs.shape[2])
            state = state.hide_newest(padded)
        for token in search.banned:
            log_probs[:, :, token] = -math.inf
        if length == 1 and not search.may_be_empty:
            log_probs[:, :, search.end] = -math.inf
        if search.no_repeat_ngram:
            _block_repeats(xp, log_probs, history[:, :, 1:], search.no_repeat_ngram)
        log_probs[ended] = -math.inf
        log_probs[:, :, search.end][ended] = 0  # An ended hypothesis offers only itself.
        log_probs += scores[:, :, None]

        vocabulary = log_probs.shape[2]
        scores, chosen = _take_best(xp, xp.reshape(log_probs, (live.shape[0], -1)), search.beam)
        parents, tokens = chosen // vocabulary, chosen % vocabulary
        rows = xp.arange(live.shape[0], device=device)[:, None]
        history = xp.concat([history[rows, parents], tokens[:, :, None]], axis=2)
        ended = (tokens == search.end) | (scores == -math.inf)
        state = state.follow(parents)

        done = xp.all(ended[:, : search.top], axis=1) | (length == search.max_tokens)
        (rows,) = xp.nonzero(done)  # Unless images finish or repeats are blocked, a step waits for a GPU only here.
        if rows.shape[0]:
            for image, beams, totals in zip(*(array[rows].tolist() for array in (live, history, scores)), strict=True):
                results[image] = _hypotheses(beams, totals, search)
            if rows.shape[0] == live.shape[0]:
                break
            (rows,) = xp.nonzero(~done)
            live, history, scores, ended = (array[rows] for array in (live, history, scores, ended))
            state = state.keep(~done)
    return results


def _take_best(xp: Any, totals: Array, count: int) -> tuple[Array, Array]:
    """The largest of each row, in order, the lowest index first among equals. A few passes cost less than a sort."""
    rows = xp.arange(totals.shape[0], device=totals.device)
    taken = xp.full_like(totals[:, 0], -math.inf)  # A plain number would be uploaded, which waits for a GPU.
    values, indices = [], []
    for _ in range(count):
        indices.append(xp.argmax(totals, axis=1))
        values.append(totals[rows, indices[-1]])
        totals[rows, indices[-1]] = taken
    return xp.stack(values, axis=1), xp.stack(indices, axis=1)


def _block_repeats(xp: Any, log_probs: Array, written: Array, size: int) -> None:
    """Rule out each token that would complete an n-gram which its hypothesis already holds."""
    ngrams = written.shape[2] - size + 1
    if ngrams < 1:
        return
    same_start = xp.ones((*written.shape[:2], ngrams), dtype=xp.bool, device=written.device)
    for offset in range(size - 1):
        same_start &= written[:, :, offset : offset + ngrams] == written[:, :, ngrams + offset, None]
    images, beams, starts = xp.nonzero(same_start)
    log_probs[images, beams, written[images, beams, starts + size - 1]] = -math.inf


def _hypotheses(beams: list[list[int]], scores: list[float], search: Search) -> list[Hypothesis]:
    hypotheses = []
    for tokens, score in zip(beams[: search.top], scores, strict=False):
        if math.isfinite(score):  # A beam wider than the number of possible captions has empty places.
            ended = search.end in tokens
            hypotheses.append(Hypothesis(tuple(tokens[1 : tokens.index(search.end) if ended else None]), score, ended))
    return hypotheses
