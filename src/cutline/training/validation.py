"""Scoring a model on the validation images."""

import math
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch.utils._pytree import tree_map

from cutline.data.records import Record
from cutline.inference.halving import Halving
from cutline.inference.torch_engine import search_memory
from cutline.metrics.scoring import score
from cutline.model.devices import autocast
from cutline.model.network import Features
from cutline.model.whole import Model
from cutline.search.beam import Search
from cutline.training.cross_entropy import CrossEntropy
from cutline.training.feeds import Feed
from cutline.training.scores import Scores
from cutline.training.stepper import seed_generators
from cutline.training.team import Team

_IMAGES_PER_BATCH = 32
_SAMPLES = 5


@torch.no_grad()
def validate(model: Model, records: Sequence[Record], feed: Feed, team: Team, dtype: torch.dtype) -> Scores:
    """The processes share the batches out, so each image counts once. Raises FloatingPointError on broken weights."""
    search = Search.of(model.config, model.vocabulary, beam=model.config.beam)

    def judge(indexes: Sequence[int]) -> tuple[dict[int, str], float, float]:
        """The captions, the summed loss, and the tokens that it covers."""
        seed_generators(indexes[0])
        with autocast(team.device, dtype):
            features = feed(np.array(indexes))
            found = search_memory(model.network, model.network.remember(features), search)
            objective = CrossEntropy(model, [records[index] for index in indexes], partial(_rows_of, features))
            loss = objective(np.arange(len(objective.weights)))[0].item()
        texts = (model.vocabulary.decode(beams[0].tokens) if beams else "" for beams in found)
        return dict(zip(indexes, texts, strict=True)), loss, objective.weights.sum()

    halving, everything, own = Halving(), range(len(records)), []
    for start in everything[::_IMAGES_PER_BATCH][team.rank :: team.size]:
        own += halving.map(judge, everything[start : start + _IMAGES_PER_BATCH])

    pieces = [piece for share in team.gather(own) for piece in share]
    texts = {index: text for piece in pieces for index, text in piece[0].items()}
    loss = float(sum(piece[1] for piece in pieces) / sum(piece[2] for piece in pieces))
    if not math.isfinite(loss):
        raise FloatingPointError
    references = {index: record.captions for index, record in enumerate(records)}
    report = score(texts, references, metrics="bleu,rouge_l,cider")
    samples = {
        record.id.encode(errors="replace").decode(): texts[index] for index, record in enumerate(records[:_SAMPLES])
    }
    scores = report.scores
    figures = scores["cider"], scores["bleu4"], scores["rouge_l"], report.dangling, loss
    return Scores(len(texts), *figures, samples, stand_ins=not records[0].file)


def _rows_of(features: Features, rows: np.ndarray) -> Features:
    return tree_map(lambda values: values[rows], features)
