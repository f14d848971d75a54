"""Lines of a path, a tab and a caption."""

from collections.abc import Iterator
from typing import Any

from cutline.batch.formats.base import Format, Row
from cutline.batch.names import printable, quote_name, unquote_name
from cutline.inference.results import Caption, Failure


class TextFormat(Format):
    name = "text"

    def row(self, path: str, result: Caption | Failure, notes: dict[Any, Any]) -> str | None:
        if isinstance(result, Failure):
            return None
        return self.newline.join(
            f"{quote_name(path)}\t{printable(candidate.text)}"
            + (f"\t{candidate.log_prob:.2f}" if self.top > 1 else "")
            + ("\t[cut off]" if candidate.cut_off else "")
            for candidate in result.top
        )

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        for line in lines:
            raw = line.rstrip("\r\n")
            name, *fields = raw.split("\t")
            path, caption = (unquote_name(name), fields[0]) if name and fields else (None, None)
            yield Row(raw, path, caption, doubtful=raw == line)
