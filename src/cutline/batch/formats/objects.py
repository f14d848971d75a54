"""The two formats with a JSON object per image: JSON Lines, and COCO's list of results."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

from cutline.batch.disk_dict import DiskDict
from cutline.batch.formats.base import Format, Row, Unreadable
from cutline.batch.names import identity, quote_name, to_json
from cutline.data.image_files import coco_id_in
from cutline.errors import ImageError
from cutline.inference.results import Candidate, Caption, Failure

_OUR_FIELDS = ("image_id", "path", "caption", "log_prob", "cut_off", "top", "error")
_LONGEST_ROW = 1 << 15  # Characters. Beyond it, this is some other JSON file.


class JsonlFormat(Format):
    name = "jsonl"
    _between = re.compile(r"\s*")

    def row(self, path: str, result: Caption | Failure, notes: dict[Any, Any]) -> str | None:
        if isinstance(result, Failure):
            return to_json({"path": path, "error": result.error, **notes})
        return to_json({"path": path, **self._fields(result), **notes})

    def _fields(self, result: Caption) -> dict[str, Any]:
        def describe(candidate: Candidate) -> dict[str, Any]:
            mark = {"cut_off": True} if candidate.cut_off else {}
            return {"caption": candidate.text, "log_prob": candidate.log_prob, **mark}

        return describe(result.top[0]) | ({"top": [describe(one) for one in result.top]} if self.top > 1 else {})

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        """Objects may span lines or share one, as they do once an editor has reformatted the file."""
        decode, text = json.JSONDecoder().raw_decode, ""
        for number, line in enumerate(lines, 1):
            text, start = text + line, 0
            while (start := self._between.match(text, start).end()) < len(text):  # type: ignore[union-attr]
                if text[start] != "{":
                    raise Unreadable(f"line {number} is not a JSON object")
                try:
                    fields, end = decode(text, start)
                except json.JSONDecodeError as error:
                    if not text[error.pos :].strip() and len(text) - start < _LONGEST_ROW:
                        break  # Right so far; the rest may follow.
                    # A slip of the hand leaves a row's closing bracket; a crash does not, and nothing follows it.
                    if text.rstrip().endswith(("}", "]")) or any(later.strip() for later in lines):
                        raise Unreadable(f"line {number} is not valid JSON ({error.msg})") from None
                    return
                except (ValueError, RecursionError):
                    raise Unreadable(f"line {number} holds too long a number, or is nested too deeply") from None
                yield self._to_row(text[start:end], fields, number)
                start = end
            text = text[start:]
        if text.endswith(("\n", "\r")):  # A crash stops short of the line end, so someone saved this row.
            with suppress(json.JSONDecodeError):
                if "caption" in decode(text + "}")[0]:
                    raise Unreadable("its last object lacks the closing bracket")

    def _to_row(self, raw: str, fields: dict[str, Any], number: int) -> Row:
        if not isinstance(fields.get("path"), str) or not fields.keys() & {"caption", "error"}:
            raise Unreadable(f"the object at line {number} lacks its path or its caption")
        notes = {name: value for name, value in fields.items() if name not in _OUR_FIELDS}
        caption = fields.get("caption")
        if self.top > 1 and "log_prob" in fields and "top" not in fields:
            raise Unreadable(f"the object at line {number} has no alternatives for --top {self.top}")
        one_line = to_json(fields) if "\n" in raw or "\r" in raw else raw
        return Row(one_line, fields["path"], None if caption is None else str(caption), notes)


class CocoFormat(JsonlFormat):
    name = "coco"
    head = "["
    foot = "\n]\n"
    _between = re.compile(r"[\s,\[\]]*")

    def __init__(self, top: int = 1) -> None:
        super().__init__(top)
        self._owners: DiskDict[str, str] = DiskDict()  # The path that has each image_id.

    def row(self, path: str, result: Caption | Failure, notes: dict[Any, Any]) -> str | None:
        if isinstance(result, Failure):
            return None
        number = coco_id_in(Path(path).stem)
        image_id = path if number is None else number
        if (owner := self._owners.get(repr(image_id))) is not None:
            if identity(owner) == identity(path):
                return None
            raise ImageError(path, f"its COCO image_id {image_id} already belongs to {quote_name(owner)}")
        self._owners[repr(image_id)] = path
        return to_json({"image_id": image_id, **self._fields(result), "path": path, **notes})

    def frame(self, raw: str, first: bool) -> str:
        return ("\n" if first else ",\n") + raw

    def _parse(self, lines: Iterator[str]) -> Iterator[Row]:
        self._owners = DiskDict()
        return super()._parse(lines)

    def _to_row(self, raw: str, fields: dict[str, Any], number: int) -> Row:
        if "image_id" not in fields:
            raise Unreadable(f"the object at line {number} lacks its image_id")
        row = super()._to_row(raw, fields, number)
        if row.caption is not None:
            self._owners[repr(fields["image_id"])] = fields["path"]
        return row
