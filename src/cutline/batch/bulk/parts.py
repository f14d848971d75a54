"""The Parquet files of a bulk run. Only the driver writes them, so a task that Ray repeats cannot double a row."""

import re
import time
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pyarrow as pa
from pyarrow import parquet
from pyarrow.fs import FileSelector

from cutline.batch.bulk.places import Place
from cutline.batch.names import quote_name
from cutline.errors import CutlineError
from cutline.files import locked, sync

SCHEMA = pa.schema(
    {"path": pa.string(), "caption": pa.string(), "log_prob": pa.float64(), "cut_off": pa.bool_(), "error": pa.string()}
)
_NAME = re.compile(r"(?P<kind>captions|failures)-(?P<key>[0-9a-f]+)-[0-9a-f]+\.parquet")
_SECONDS_BETWEEN_SAVES = 60  # The most work that a killed driver loses.


@contextmanager
def open_parts(place: Place, key: str) -> Iterator["Parts"]:
    """`key` stands for all that decides the rows. Those that have come are saved however the block ends."""
    parts = Parts(place, key)
    parts.files("captions")  # Refuses a foreign folder before a lock is put in it.
    place.filesystem.create_dir(place.path)
    with ExitStack() as stack:
        if not place.scheme:  # Buckets have no locks.
            refusal = f"another run is writing {place}: wait for it, or choose another --output"
            stack.enter_context(locked(Path(place.path, ".lock"), refusal))
            for leftover in Path(place.path).glob(f".*-{key}-*.parquet.partial"):
                leftover.unlink()
        stack.callback(parts.save)
        yield parts


class Parts:
    """Failures have files of their own, so that retrying them never rewrites a caption."""

    def __init__(self, place: Place, key: str) -> None:
        self._place, self._filesystem, self._key = place, place.filesystem, key
        self._unsaved: list[pa.Table] = []
        self._saved_at = time.monotonic()

    def files(self, kind: str) -> list[str]:
        found = []
        for file in self._filesystem.get_file_info(FileSelector(self._place.path, allow_not_found=True)):
            if file.base_name.startswith((".", "_")):  # Readers of Parquet folders pass these over too.
                continue
            name = _NAME.fullmatch(file.base_name)
            if not name or name["key"] != self._key:
                fault = "is from another model, source or decoding option" if name else "is not from cutline bulk"
                raise CutlineError(
                    f"cannot write to {self._place}: {quote_name(file.base_name)} {fault}. "
                    "Nothing is changed; choose another --output"
                )
            if name["kind"] == kind:
                found.append(file.path)
        return found

    def captioned(self) -> pa.ChunkedArray:
        """The paths that have a caption."""
        chunks = []
        for file in self.files("captions"):
            with self._filesystem.open_input_stream(file) as stream:  # A failure to fetch it is no damage.
                content = pa.BufferReader(stream.read_buffer())
            try:
                with parquet.ParquetFile(content, page_checksum_verification=True) as part:
                    chunks += part.read()["path"].cast(pa.large_string()).chunks
            except (pa.ArrowException, KeyError, OSError) as error:
                raise CutlineError(f"{file} is damaged: delete it to caption its images again ({error})") from error
        return pa.chunked_array(chunks, pa.large_string())

    def forget_failures(self) -> None:
        for file in self.files("failures"):
            self._filesystem.delete_file(file)

    def add(self, rows: pa.Table) -> None:
        self._unsaved.append(rows)
        if time.monotonic() - self._saved_at > _SECONDS_BETWEEN_SAVES:
            self.save()

    def save(self) -> None:
        # Taken first: a save that is interrupted and repeated must not write its rows twice.
        unsaved, self._unsaved, self._saved_at = self._unsaved, [], time.monotonic()
        rows = pa.concat_tables(unsaved or [SCHEMA.empty_table()])
        for kind, column in (("captions", "caption"), ("failures", "error")):
            if part := rows.filter(rows[column].is_valid()):
                name = f"{kind}-{self._key}-{uuid.uuid4().hex[:16]}.parquet"
                aside = f"{self._place.path}/.{name}.partial"
                parquet.write_table(part, aside, filesystem=self._filesystem, write_page_checksum=True)
                if not self._place.scheme:
                    sync(Path(aside))
                self._filesystem.move(aside, f"{self._place.path}/{name}")
