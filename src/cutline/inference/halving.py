"""What happens when the GPU runs out of memory. Nothing here imports torch."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TypeVar

from cutline.console import say
from cutline.errors import CutlineError

Item = TypeVar("Item")
Result = TypeVar("Result")

# Only CUDA's allocator has an error class of its own. The driver, cuBLAS and Apple's MPS raise RuntimeError.
_SIGNS = ("OutOfMemoryError", "out of memory", "CUBLAS_STATUS_ALLOC_FAILED", "Invalid buffer size")
_ELSEWHERE = "free some of it, or use another --device"


def _is_out_of_memory(error: RuntimeError) -> bool:
    return any(sign in repr(error) for sign in _SIGNS)


@contextmanager
def must_fit(what: str, remedy: str = _ELSEWHERE) -> Iterator[None]:
    """For work that cannot be split."""
    try:
        yield
    except RuntimeError as error:
        if "DefaultCPUAllocator" in str(error):
            raise MemoryError from error
        if not _is_out_of_memory(error):
            raise
        raise CutlineError(f"{what} does not fit in the GPU's memory; {remedy}") from error


class Halving:
    """Finds how many images fit at once, and remembers it."""

    def __init__(self, remedy: str = _ELSEWHERE) -> None:
        self.most, self.remedy = sys.maxsize, remedy

    def map(self, work: Callable[[Sequence[Item]], Result], items: Sequence[Item]) -> list[Result]:
        """A result for each piece of `items`. A piece that fails is tried again, so it must leave nothing behind."""
        results: list[Result] = []
        while len(items):
            piece = items[: self.most]
            with self.attempt(len(piece)):
                results.append(work(piece))
                items = items[len(piece) :]
        return results

    @contextmanager
    def attempt(self, images: int) -> Iterator[None]:
        """If memory runs out, leave the block with `most` lowered. Its tensors are freed only once it is left."""
        with must_fit("a single image", self.remedy):
            try:
                yield
            except RuntimeError as error:
                if images == 1 or not _is_out_of_memory(error):
                    raise
                if (half := (images + 1) // 2) < self.most:  # Another thread may have gone lower.
                    self.most = half
                    say(f"The GPU ran out of memory on {images} images at once; going on with {half}.")
