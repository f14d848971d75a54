"""What the routes ask of a captioner, within the limits."""

import asyncio
import io
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated, NamedTuple, TypeVar

from fastapi import Depends, Request
from starlette.exceptions import HTTPException

from cutline.data.images import image_size, load_image
from cutline.errors import ImageError
from cutline.inference.captioner import Captioner, Decoding
from cutline.inference.results import Caption, Failure
from cutline.serving import Limits
from cutline.serving.batcher import Batcher
from cutline.serving.monitoring import Monitor

Result = TypeVar("Result")

_PREVIEW_SIZE = (640, 640)


class Refused(NamedTuple):
    """Why one image has no caption."""

    reason: str
    status: int = 422


class _Job(NamedTuple):
    image: bytes
    top: int


class Service:
    def __init__(self, captioner: Captioner, limits: Limits, decoding: Decoding) -> None:
        self.captioner, self.monitor, self._limits, self._decoding = captioner, Monitor(), limits, decoding
        self.max_images = min(limits.max_images, limits.max_queue)  # More would be told to try again for ever.
        captioner.caption_many([], **decoding)  # Checks the options before the engine starts.
        self._batcher = Batcher(self._caption_batch, *captioner.batching, capacity=limits.max_queue)
        self._aside = ThreadPoolExecutor(1)  # So that one image at most is decoded outside the batches.
        self.monitor.waiting.set_function(lambda: len(self._batcher))

    async def caption(self, images: Sequence[bytes], top: int) -> list[Caption | Refused]:
        if len(images) > self.max_images:
            raise self.too_many_images()
        refusals = await asyncio.to_thread(lambda: list(map(self._check_header, images)))
        jobs = [_Job(image, top) for image, refused in zip(images, refusals, strict=True) if not refused]
        done = iter(await self._batcher.run(jobs))
        results = [refused or next(done) for refused in refusals]
        for result in results:
            self.monitor.images.labels("failed" if isinstance(result, Refused) else "captioned").inc()
        return results

    def too_many_images(self) -> HTTPException:
        option = "--max-images" if self.max_images == self._limits.max_images else "--max-queue"
        return HTTPException(413, f"a request may hold at most {self.max_images} images ({option})")

    async def examine(self, image: bytes, work: Callable[[bytes], Result]) -> Result:
        """Run other work on one image, under the same limit."""
        if refused := await asyncio.to_thread(self._check_header, image):
            raise HTTPException(refused.status, refused.reason)
        try:
            return await asyncio.wrap_future(self._aside.submit(work, image))
        except ImageError as error:
            raise HTTPException(422, error.reason) from None

    def _check_header(self, image: bytes) -> Refused | None:
        try:
            width, height = image_size(image)
        except ImageError as error:
            return Refused(error.reason)
        if width * height > (most := self._limits.max_megapixels) * 1_000_000:
            return Refused(f"{width} x {height} pixels is over the limit of {most} megapixels (--max-megapixels)", 413)
        return None

    def _caption_batch(self, jobs: list[_Job]) -> list[Caption | Refused]:
        self.monitor.batches.observe(len(jobs))
        results = self.captioner.caption_batch([job.image for job in jobs], **self._decoding)
        # Alternatives get a search of their own, because a wider beam could change the first caption.
        for top in {job.top for job in jobs} - {1}:
            places = [place for place, job in enumerate(jobs) if job.top == top]
            wider = self._decoding | Decoding(top=top, beam=max(top, self._decoding.get("beam") or self.captioner.beam))
            found = self.captioner.caption_batch([jobs[place].image for place in places], **wider)
            for place, more in zip(places, found, strict=True):
                if isinstance(first := results[place], Caption) and isinstance(more, Caption):
                    others = (other for other in more.top if other.text != first.text)
                    results[place] = Caption(None, (*first.top, *others)[:top])
        return [Refused(result.error) if isinstance(result, Failure) else result for result in results]


def preview_of(image: bytes) -> bytes:
    """A small JPEG of what the model is given. Browsers cannot show HEIC or TIFF."""
    picture, file = load_image(image, _PREVIEW_SIZE), io.BytesIO()
    picture.thumbnail(_PREVIEW_SIZE)
    picture.save(file, "JPEG", quality=85)
    return file.getvalue()


async def _service_of(request: Request) -> Service:
    return request.app.state.service


Served = Annotated[Service, Depends(_service_of)]
