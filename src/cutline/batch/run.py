"""The loop of `cutline caption`: caption each image that a destination still lacks, and hand it the result."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol

from cutline.batch.names import printable, quote_name
from cutline.console import say
from cutline.errors import ImageError
from cutline.inference.results import Caption, Failure

# Captioner.caption_many with the run's options filled in.
CaptionMany = Callable[[Iterable[str]], Iterator[Caption | Failure]]


class Destination(Protocol):
    """Where results go. Either method may raise ImageError to refuse one image; the run goes on."""

    def wants(self, path: str) -> bool: ...

    def write(self, path: str, result: Caption | Failure) -> None: ...


@dataclass(slots=True)
class Tally:
    """Every input counts as exactly one of captioned, kept and failed."""

    captioned: int = 0
    kept: int = 0
    failed: int = 0
    cut_off: int = 0

    def __str__(self) -> str:
        parts = [f"{self.captioned:,} captioned"]
        if self.cut_off:
            parts[0] += f" ({self.cut_off:,} cut off at the length limit; --no-repeat-ngram 3 may help)"
        if self.kept:
            parts.append(f"{self.kept:,} already done")
        if self.failed:
            parts.append(f"{self.failed:,} failed")
        return ", ".join(parts)


def caption_all(
    paths: Iterable[str],
    caption_many: CaptionMany,
    destinations: Sequence[Destination],
    tally: Tally,
    advance: Callable[[int], None],
) -> None:
    """Count in `tally` along the way, so that it is right even if the run is interrupted."""
    waiting: deque[tuple[str, list[Destination], list[str]]] = deque()  # The images that the captioner read ahead.

    def finish(path: str, problems: list[str], result: Caption | Failure | None) -> None:
        for problem in problems:
            say(f"cutline: {quote_name(path)}: {printable(problem)}")
        if problems:
            tally.failed += 1
        elif isinstance(result, Caption):
            tally.captioned += 1
            tally.cut_off += result.cut_off
        else:
            tally.kept += 1
        advance(1)

    def wanted() -> Iterator[str]:
        for path in paths:
            takers, problems = [], []
            for destination in destinations:
                try:
                    if destination.wants(path):
                        takers.append(destination)
                except ImageError as refusal:
                    problems.append(refusal.reason)
            if takers:
                waiting.append((path, takers, problems))
                yield path
            else:
                finish(path, problems, None)

    for result in caption_many(wanted()):
        path, takers, problems = waiting.popleft()
        if isinstance(result, Failure):
            problems.append(result.error)
        for destination in takers:
            try:
                destination.write(path, result)
            except ImageError as refusal:
                problems.append(refusal.reason)
        finish(path, problems, result)
