"""From images to captions."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain, groupby, islice
from os import PathLike, fsdecode
from typing import NamedTuple, TypedDict, Unpack

import numpy as np
from PIL import Image

from cutline.data.images import ImageSource, load_image
from cutline.errors import CutlineError, ImageError, UsageError
from cutline.files import key_of
from cutline.folder.config import MAX_BEAM
from cutline.folder.model_folder import ModelFolder, ModelName, open_models
from cutline.folder.preprocessing import same_shapes, to_pixels
from cutline.inference.engines import Member
from cutline.inference.halving import Halving
from cutline.inference.results import Candidate, Caption, Failure, WordFocus
from cutline.search.beam import Hypothesis, Search, beam_search
from cutline.search.ensemble import together

Pixels = tuple[np.ndarray, ...]  # One image, as each member of an ensemble takes it.


class Decoding(TypedDict, total=False):
    beam: int | None  # None: the model's own.
    top: int
    no_repeat_ngram: int
    collapse_repeats: bool  # Write "a a dog" as "a dog", as GRIT's authors do before scoring.


@dataclass(frozen=True, slots=True)
class _Request:
    search: Search
    collapse_repeats: bool


class _Read(NamedTuple):
    path: str | None
    outcome: Pixels | Failure


def load(
    model: ModelName | Sequence[ModelName] = None,
    *,
    precision: str = "auto",
    device: str = "auto",
    accelerate: str = "off",
) -> "Captioner":
    """Open a model folder or a Hugging Face repository, by default the built-in model. Several make an ensemble.

    On an NVIDIA GPU, `accelerate="on"` adds CUDA graphs and pinned uploads, and "compile" also compiles the backbone.
    """
    return Captioner(open_models(model), precision, device, accelerate)


class Captioner:
    """Safe to share among threads: the state of a search belongs to its call."""

    def __init__(self, folders: Sequence[ModelFolder], precision: str, device: str, accelerate: str = "off") -> None:
        first, *others = folders
        self._members = [Member(folder, precision, device, accelerate) for folder in folders]
        self._halving = Halving()
        # One thread for each batch cannot decode as fast as a GPU captions.
        self._readers = None if accelerate == "off" else ThreadPoolExecutor()
        self._vocabulary = first.vocabulary
        if stranger := next((other for other in others if other.vocabulary.ids() != first.vocabulary.ids()), None):
            raise CutlineError(
                f"{stranger.path} and {first.path} have different vocabularies, so they cannot caption together; "
                "train an ensemble's members on the same captions"
            )
        self.fingerprint = key_of(*sorted(folder.fingerprint for folder in folders)) if others else first.fingerprint
        self.beam = max(folder.config.beam for folder in folders)  # Unless a call asks for another.
        self.precision = "+".join(dict.fromkeys(member.precision for member in self._members))

    def caption(self, image: ImageSource, **decoding: Unpack[Decoding]) -> Caption:
        """Caption a path, bytes, a PIL image or an array. Raises ImageError if it cannot be read."""
        (result,) = self.caption_batch([image], **decoding)
        if isinstance(result, Failure):
            raise ImageError(result.path or "image", result.error)
        return result

    def caption_many(self, images: Iterable[ImageSource], **decoding: Unpack[Decoding]) -> Iterator[Caption | Failure]:
        """A result for each image, in order and as they come. An unreadable image gives a Failure."""
        one_array = (
            isinstance(images, np.ndarray) and images.ndim in (2, 3) and images.shape[2:] in ((), (1,), (3,), (4,))
        )
        if one_array or isinstance(images, str | bytes | PathLike | Image.Image):
            raise UsageError("caption_many takes a list of images; for one image, use caption")
        return self._stream(map(self._held, images), self._request(**decoding))

    def caption_batch(self, images: Sequence[ImageSource], **decoding: Unpack[Decoding]) -> list[Caption | Failure]:
        """One batch, in the calling thread, for a caller that does its own batching."""
        return self._caption_batch(images, self._request(**decoding))

    @property
    def batching(self) -> tuple[int, int]:
        """The images in a batch, and the batches side by side, that keep the hardware busy. It starts the engines."""
        engines = [member.engine for member in self._members]
        return min(engine.batch_size for engine in engines), min(engine.parallel_batches for engine in engines)

    @property
    def can_locate(self) -> bool:
        folder = self._members[0].folder
        return folder.has_graphs and folder.config.architecture.streams != ("summary",)

    def locate(self, image: ImageSource, caption: str) -> list[WordFocus]:
        """Where the model, or an ensemble's first, looks as it writes each word of `caption`."""
        if not self.can_locate:
            raise UsageError("only a model with a grid or region stream, and with graphs, shows where it looks")
        return self._members[0].locator(load_image(image), caption)

    def _request(
        self, beam: int | None = None, top: int = 1, no_repeat_ngram: int = 0, collapse_repeats: bool = False
    ) -> _Request:
        beam = max(self.beam, top) if beam is None else beam
        for name, value in (("top", top), ("beam", beam)):
            if not 1 <= value <= MAX_BEAM:
                raise UsageError(f"{name} must be from 1 to {MAX_BEAM}, got {value}")
        if top > beam:
            raise UsageError(f"{top} captions need a beam at least that wide, got {beam}")
        if no_repeat_ngram < 0:
            raise UsageError(f"no_repeat_ngram must be 0 or more, got {no_repeat_ngram}")
        searches = [
            Search.of(member.folder.config, self._vocabulary, beam=beam, top=top, no_repeat_ngram=no_repeat_ngram)
            for member in self._members
        ]
        return _Request(min(searches, key=lambda search: (search.max_tokens, search.may_be_empty)), collapse_repeats)

    def _held(self, image: ImageSource) -> ImageSource | _Read:
        """Read an array or a PIL image at once: its owner may reuse it for the next frame, or close it."""
        return self._read(image) if isinstance(image, np.ndarray | Image.Image) else image

    def _stream(self, images: Iterator[ImageSource | _Read], request: _Request) -> Iterator[Caption | Failure]:
        first = list(islice(images, 1))
        if not first:
            return
        images, (batch_size, workers) = chain(first, images), self.batching
        pending: deque[Future[list[Caption | Failure]]] = deque()
        pool = ThreadPoolExecutor(workers)
        try:
            while group := list(islice(images, workers * batch_size)):
                size = -(-len(group) // workers)  # A short group is shared out too.
                for start in range(0, len(group), size):
                    pending.append(pool.submit(self._caption_batch, group[start : start + size], request))
                while len(pending) > workers:
                    yield from pending.popleft().result()
            while pending:
                yield from pending.popleft().result()
        finally:
            pool.shutdown(cancel_futures=True)

    def _read(self, image: ImageSource | _Read) -> _Read:
        if isinstance(image, _Read):
            return image
        path = fsdecode(image) if isinstance(image, str | PathLike) else None
        try:
            made = {way: to_pixels(image, way) for way in {member.preprocessing for member in self._members}}
        except ImageError as error:
            return _Read(path, Failure(path, error.reason))
        return _Read(path, tuple(made[member.preprocessing] for member in self._members))

    def _caption_batch(self, images: Sequence[ImageSource | _Read], request: _Request) -> list[Caption | Failure]:
        read = list(self._readers.map(self._read, images) if self._readers else map(self._read, images))
        pixels = [image.outcome for image in read if not isinstance(image.outcome, Failure)]
        found = self._search(pixels, request.search)
        candidates = (self._distinct(beams, image, request) for beams, image in zip(found, pixels, strict=True))
        return [outcome if isinstance(outcome, Failure) else Caption(path, next(candidates)) for path, outcome in read]

    def _search(self, images: list[Pixels], search: Search) -> list[list[Hypothesis]]:
        groups = same_shapes(tuple(array.shape for array in image) for image in images)
        if len(groups) > 1 and all(member.engine.mixes_shapes for member in self._members):
            groups = [list(chain(*groups))]  # One search, with equal shapes side by side.
        found: dict[int, list[Hypothesis]] = {}
        for places in groups:
            pieces = self._halving.map(partial(self._search_together, search), [images[place] for place in places])
            found |= zip(places, chain(*pieces), strict=True)
        return [found[place] for place in range(len(images))]

    def _search_together(self, search: Search, images: Sequence[Pixels]) -> list[list[Hypothesis]]:
        with ExitStack() as turns:
            pairs = zip(self._members, zip(*images, strict=True), strict=True)
            begun = [turns.enter_context(member.engine.searching(pixels, search)) for member, pixels in pairs]
            return beam_search(*together(begun), search)

    def _distinct(self, hypotheses: list[Hypothesis], pixels: Pixels, request: _Request) -> tuple[Candidate, ...]:
        """Different tokens can spell the same text. If that leaves too few captions, search this image more widely."""
        search, wanted = request.search, request.search.top
        while True:
            candidates: dict[str, Candidate] = {}
            for hypothesis in hypotheses:
                text = self._vocabulary.decode(hypothesis.tokens)
                if request.collapse_repeats:
                    text = " ".join(word for word, _ in groupby(text.split()))
                candidates.setdefault(text, Candidate(text, hypothesis.log_prob, cut_off=not hypothesis.ended))
            if not candidates:
                raise CutlineError("the model's output is not a number, so its weights are damaged")
            if len(candidates) >= wanted or search.beam > 2 * MAX_BEAM:
                return tuple(candidates.values())[:wanted]
            search = replace(search, beam=max(search.beam, 2 * search.top), top=2 * search.top)
            (hypotheses,) = self._search([pixels], search)
