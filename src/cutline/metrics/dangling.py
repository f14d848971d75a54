"""The share of English captions that stop mid-phrase, as in "a dog on a". Self-critical training can teach this."""

import numpy as np

from cutline.metrics.corpus import Corpus
from cutline.metrics.statistics import Statistics, averaged
from cutline.metrics.text.vocabulary import Vocabulary

_ARTICLES = "a an the"
_CONJUNCTIONS = "and as because but nor or while"
# Words such as "up" and "outside" are left out, since they mostly end a caption as adverbs.
_PREPOSITIONS = "against among at atop beside between by during for from in into near of on onto to toward towards with"
ENDINGS = frozenset(f"{_ARTICLES} {_CONJUNCTIONS} {_PREPOSITIONS}".split())


def dangling(corpus: Corpus, vocabulary: Vocabulary) -> Statistics:
    candidates = corpus.sentences.take(corpus.candidates)
    has_words = candidates.lengths > 0
    last_words = candidates.values[(candidates.starts + candidates.lengths - 1)[has_words]]
    dangles = np.zeros(len(candidates))
    dangles[has_words] = [vocabulary.words[word] in ENDINGS for word in last_words.tolist()]
    return averaged({"dangling": dangles})
