"""What runs on each machine or GPU: paths in, rows out."""

from collections import deque
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pyarrow as pa
import ray

from cutline.batch.bulk.deaths import Deaths
from cutline.batch.bulk.parts import SCHEMA
from cutline.batch.bulk.places import Place
from cutline.batch.bulk.shipping import unpacked
from cutline.batch.names import printable, unquote_name
from cutline.data.image_files import FORMAT_NAMES, is_unsupported_picture
from cutline.data.metadata import tolerate_metadata
from cutline.errors import CutlineError
from cutline.inference.captioner import Captioner, Decoding, load
from cutline.inference.results import Caption, Failure

REFUSAL = "refusal"  # The one column of a worker that cannot work. Raised, it would reach the user as Ray's traceback.
_DOWNLOADS_AT_ONCE = 32
_MOST_DEATHS = 2  # One can be bad luck, such as a machine that was taken away.


@dataclass
class Worker:
    source: Place
    models: list[ray.ObjectRef]  # Packed folders.
    fingerprint: str
    precision: str
    device: str
    decoding: Decoding
    deaths: Deaths
    accelerate: str = "off"

    def __call__(self, batch: pa.Table) -> pa.Table:
        try:
            with self.deaths.during(ray.get_runtime_context().get_actor_id()) as deaths:  # A restart keeps the id.
                if deaths >= _MOST_DEATHS:
                    raise CutlineError("workers die while they load the model: their machines may lack the memory")
                _ = self._captioner.batching  # Starts the engines, so that no image takes the blame for that.
            return pa.Table.from_pylist(self._rows(batch["path"].to_pylist()), SCHEMA)
        except CutlineError as error:
            return pa.table({REFUSAL: [str(error)]})

    def _rows(self, names: list[str]) -> list[dict[str, Any]]:
        with self.deaths.during((names[0], len(names))) as deaths:
            if deaths and len(names) > 1:  # One at a time finds the cause, and needs less memory.
                return [row for name in names for row in self._rows([name])]
            if deaths >= _MOST_DEATHS:
                return [_row(names[0], Failure(None, "workers died on it, perhaps for lack of memory"))]
            results = self._results([unquote_name(name) for name in names])
            return [_row(*pair) for pair in zip(names, results, strict=True)]

    @cached_property
    def _captioner(self) -> Captioner:
        tolerate_metadata()  # The process is cutline's own.
        folders = [unpacked(ray.get(model)) for model in self.models]
        captioner = load(folders, precision=self.precision, device=self.device, accelerate=self.accelerate)
        if captioner.fingerprint != self.fingerprint:
            raise CutlineError("the model changed after it was opened; run again")
        return captioner

    def _results(self, paths: list[str]) -> Iterator[Caption | Failure]:
        if not self.source.scheme:
            yield from self._captioner.caption_many(paths, **self.decoding)
            return
        failures: deque[Failure | None] = deque()  # For each image that the captioner read ahead.

        def downloads() -> Iterator[bytes]:
            with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
                for start in range(0, len(paths), _DOWNLOADS_AT_ONCE):
                    for content in pool.map(self._download, paths[start : start + _DOWNLOADS_AT_ONCE]):
                        failures.append(content if isinstance(content, Failure) else None)
                        yield b"" if isinstance(content, Failure) else content

        for result in self._captioner.caption_many(downloads(), **self.decoding):
            yield failures.popleft() or result

    def _download(self, uri: str) -> bytes | Failure:
        if is_unsupported_picture(uri):  # The loader goes by the name for these, and bytes have none.
            return Failure(uri, f"this format is not supported: convert it to {FORMAT_NAMES}")
        try:
            with self.source.filesystem.open_input_stream(uri.removeprefix(self.source.scheme)) as file:
                return file.read()
        except (OSError, pa.ArrowException) as error:
            return Failure(uri, str(error))


def _row(path: str, result: Caption | Failure) -> dict[str, Any]:
    if isinstance(result, Failure):
        return {"path": path, "error": printable(result.error)}
    return {"path": path, "caption": result.text, "log_prob": result.log_prob, "cut_off": result.cut_off}
