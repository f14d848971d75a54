"""Gathers the work of concurrent requests into batches."""

import asyncio
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from typing import Generic, TypeVar

from cutline.serving.refusals import busy

Job = TypeVar("Job")
Result = TypeVar("Result")

# The clients of one batch get their answers together, so their next requests come close together too.
_LINGER_SECONDS = 0.01


class Batcher(Generic[Job, Result]):
    """Lives on the event loop. Only `work` runs in other threads."""

    def __init__(self, work: Callable[[list[Job]], list[Result]], size: int, side_by_side: int, capacity: int) -> None:
        self._work, self._size, self._side_by_side, self._capacity = work, size, side_by_side, capacity
        self._threads = ThreadPoolExecutor(side_by_side)
        self._waiting: dict[asyncio.Future[Result], Job] = {}
        self._running: dict[asyncio.Task[None], int] = {}  # With its number of jobs.
        self._timer: asyncio.TimerHandle | None = None
        self._last_size = 0

    def __len__(self) -> int:
        return len(self._waiting)

    async def run(self, jobs: Sequence[Job]) -> list[Result]:
        """Take all the jobs or none. Cancelling gives up the places of those that still wait."""
        if not jobs:  # A stream of unreadable uploads must not keep putting off the others' batch.
            return []
        if len(self) + len(jobs) > self._capacity:
            raise busy()
        futures = [asyncio.Future[Result]() for _ in jobs]
        self._waiting.update(zip(futures, jobs, strict=True))
        self._dispatch()
        try:
            return await asyncio.gather(*futures)
        finally:
            for future in futures:
                self._waiting.pop(future, None)

    def _dispatch(self, lingered: bool = False) -> None:
        if self._timer:
            self._timer.cancel()
        has_company = bool(self._running) or self._last_size > 1  # A lone client never waits.
        while self._waiting and len(self._running) < self._side_by_side:
            if len(self) < self._size and has_company and not lingered:
                self._timer = asyncio.get_running_loop().call_later(_LINGER_SECONDS, self._dispatch, True)
                return
            # Few jobs are shared out, or one thread would work through them while the others idle.
            share = min(self._size, -(-(len(self) + sum(self._running.values())) // self._side_by_side))
            batch = {future: self._waiting.pop(future) for future in list(islice(self._waiting, share))}
            self._last_size = len(batch)
            task = asyncio.create_task(self._settle(batch))
            self._running[task] = len(batch)
            task.add_done_callback(self._finished)

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._running[task]
        self._dispatch()

    async def _settle(self, batch: dict[asyncio.Future[Result], Job]) -> None:
        try:
            results = await asyncio.wrap_future(self._threads.submit(self._work, list(batch.values())))
        except Exception as error:
            for future, job in batch.items():
                if len(batch) > 1:  # Whichever job is the cause must fail alone.
                    await self._settle({future: job})
                elif not future.done():
                    future.set_exception(error)
        else:
            for future, result in zip(batch, results, strict=True):
                if not future.done():
                    future.set_result(result)
