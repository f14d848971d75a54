"""From images to captions."""

import os
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import replace
from itertools import chain, islice
from typing import NamedTuple

import numpy as np
from PIL import Image

from cutline.data.images import ImageSource
from cutline.errors import CutlineError, ImageError, UsageError
from cutline.folder.model_folder import ModelFolder
from cutline.folder.preprocessing import to_pixels
from cutline.inference.engines import Engine, choose_engine
from cutline.inference.results import Candidate, Caption, Failure
from cutline.search.beam import Hypothesis, Search

MAX_BEAM = 64


class _Read(NamedTuple):
    path: str | None
    outcome: np.ndarray | Failure


def load(model: str | os.PathLike[str] | None = None, *, precision: str = "auto", device: str = "auto") -> "Captioner":
    """Open a model folder, or by default the built-in model."""
    return Captioner(ModelFolder(model), precision, device)


class Captioner:
    """Safe to share among threads: the state of a search belongs to its call."""

    def __init__(self, folder: ModelFolder, precision: str, device: str) -> None:
        if folder.config.backbone is None:
            raise CutlineError(f"{folder.path} was trained on precomputed features, so it cannot caption a photo")
        self.fingerprint = folder.fingerprint
        self._config, self._vocabulary = folder.config, folder.vocabulary
        self._preprocessing = folder.config.backbone.preprocessing
        self.beam = folder.config.beam  # Unless a call asks for another.
        self.precision, self._start_engine = choose_engine(folder, precision, device)
        self._started: Engine | None = None
        self._starting = threading.Lock()

    def caption(
        self, image: ImageSource, *, beam: int | None = None, top: int = 1, no_repeat_ngram: int = 0
    ) -> Caption:
        """Caption a path, bytes, a PIL image or an array. Raises ImageError if it cannot be read."""
        (result,) = self._caption_batch([image], self._search(beam, top, no_repeat_ngram))
        if isinstance(result, Failure):
            raise ImageError(result.path or "image", result.error)
        return result

    def caption_many(
        self, images: Iterable[ImageSource], *, beam: int | None = None, top: int = 1, no_repeat_ngram: int = 0
    ) -> Iterator[Caption | Failure]:
        """A result for each image, in order and as they come. An unreadable image gives a Failure."""
        one_array = (
            isinstance(images, np.ndarray) and images.ndim in (2, 3) and images.shape[2:] in ((), (1,), (3,), (4,))
        )
        if one_array or isinstance(images, str | bytes | os.PathLike | Image.Image):
            raise UsageError("caption_many takes a list of images; for one image, use caption")
        return self._stream(map(self._held, images), self._search(beam, top, no_repeat_ngram))

    @property
    def _engine(self) -> Engine:
        with self._starting:
            self._started = self._started or self._start_engine()
        return self._started

    def _search(self, beam: int | None, top: int, no_repeat_ngram: int) -> Search:
        beam = max(self.beam, top) if beam is None else beam
        for name, value in (("top", top), ("beam", beam)):
            if not 1 <= value <= MAX_BEAM:
                raise UsageError(f"{name} must be from 1 to {MAX_BEAM}, got {value}")
        if top > beam:
            raise UsageError(f"{top} captions need a beam at least that wide, got {beam}")
        if no_repeat_ngram < 0:
            raise UsageError(f"no_repeat_ngram must be 0 or more, got {no_repeat_ngram}")
        return Search.of(self._config, self._vocabulary, beam=beam, top=top, no_repeat_ngram=no_repeat_ngram)

    def _held(self, image: ImageSource) -> ImageSource | _Read:
        """Read an array or a PIL image at once: its owner may reuse it for the next frame, or close it."""
        return self._read(image) if isinstance(image, np.ndarray | Image.Image) else image

    def _stream(self, images: Iterator[ImageSource | _Read], search: Search) -> Iterator[Caption | Failure]:
        first = list(islice(images, 1))
        if not first:
            return
        images, workers, batch_size = chain(first, images), self._engine.parallel_batches, self._engine.batch_size
        pending: deque[Future[list[Caption | Failure]]] = deque()
        pool = ThreadPoolExecutor(workers)
        try:
            while group := list(islice(images, workers * batch_size)):
                size = -(-len(group) // workers)  # A short group is shared out too.
                for start in range(0, len(group), size):
                    pending.append(pool.submit(self._caption_batch, group[start : start + size], search))
                while len(pending) > workers:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, image: ImageSource | _Read) -> _Read:
        if isinstance(image, _Read):
            return image
        path = os.fsdecode(image) if isinstance(image, str | os.PathLike) else None
        try:
            return _Read(path, to_pixels(image, self._preprocessing))
        except ImageError as error:
            return _Read(path, Failure(path, error.reason))

    def _caption_batch(self, images: list[ImageSource | _Read], search: Search) -> list[Caption | Failure]:
        read = [self._read(image) for image in images]
        pixels = [image.outcome for image in read if isinstance(image.outcome, np.ndarray)]
        found = iter(self._engine.search(pixels, search) if pixels else ())
        return [
            outcome if isinstance(outcome, Failure) else Caption(path, self._distinct(next(found), outcome, search))
            for path, outcome in read
        ]

    def _distinct(self, hypotheses: list[Hypothesis], pixels: np.ndarray, search: Search) -> tuple[Candidate, ...]:
        """Different tokens can spell the same text. If that leaves too few captions, search this image more widely."""
        wanted = search.top
        while True:
            candidates: dict[str, Candidate] = {}
            for hypothesis in hypotheses:
                text = self._vocabulary.decode(hypothesis.tokens)
                candidates.setdefault(text, Candidate(text, hypothesis.log_prob, cut_off=not hypothesis.ended))
            if not candidates:
                raise CutlineError("the model's output is not a number, so its weights are damaged")
            if len(candidates) >= wanted or search.beam > 2 * MAX_BEAM:
                return tuple(candidates.values())[:wanted]
            search = replace(search, beam=max(search.beam, 2 * search.top), top=2 * search.top)
            (hypotheses,) = self._engine.search([pixels], search)
