"""The part of OpenAI's API that photo and labelling tools call. Fields not named here are accepted and ignored."""

import base64
import json
import time
import uuid
from contextlib import suppress
from typing import Annotated, Any
from urllib.parse import unquote

from fastapi import APIRouter, Response
from pydantic import BaseModel, Field
from starlette.exceptions import HTTPException

from cutline.inference.results import Caption
from cutline.serving import MAX_TOP
from cutline.serving.service import Refused, Served

router = APIRouter(prefix="/v1")

_MODEL = "cutline"
_USAGE = {"prompt_tokens": 0, "completion_tokens": 0, "total_tokens": 0}  # Some clients fail without it.


class ImageUrl(BaseModel):
    url: str = Field(description="data:image/jpeg;base64,... Other URLs are never fetched.")


class Part(BaseModel):
    image_url: ImageUrl | str | None = None


class Message(BaseModel):
    content: Annotated[list[Part], Field(max_length=1000, fail_fast=True)] | str | None = None

    def image_urls(self) -> list[str]:
        given = [part.image_url for part in self.content] if isinstance(self.content, list) else []
        return [url if isinstance(url, str) else url.url for url in given if url is not None]


class StreamOptions(BaseModel):
    include_usage: bool | None = None


class Chat(BaseModel):
    messages: list[Message] = Field(max_length=1000, fail_fast=True)
    n: int | None = Field(None, ge=1, le=MAX_TOP, description="How many distinct captions to give as choices.")
    stream: bool | None = None
    stream_options: StreamOptions | None = None


@router.get("/models")
async def models() -> dict[str, Any]:
    """The one model that is served. A request may call it by any name."""
    return {"object": "list", "data": [{"id": _MODEL, "object": "model", "created": 0, "owned_by": _MODEL}]}


@router.post("/chat/completions", response_model=None, responses={200: {"content": {"text/event-stream": {}}}})
async def chat_completions(chat: Chat, service: Served) -> dict[str, Any] | Response:
    """Caption the images of the last message that has any, one caption a line. The prompt is ignored."""
    urls = next(filter(None, map(Message.image_urls, reversed(chat.messages))), None)
    if not urls:
        raise HTTPException(400, "cutline only captions images: add an image_url part with a base64 data URL")
    captions: list[Caption] = []
    for number, result in enumerate(await service.caption(list(map(_decoded, urls)), chat.n or 1), 1):
        if isinstance(result, Refused):
            raise HTTPException(result.status, f"image {number}: {result.reason}")
        captions.append(result)
    choices = [
        {
            "index": rank,
            "message": {"role": "assistant", "content": "\n".join(one.text for one in ranked)},
            "finish_reason": "length" if any(one.cut_off for one in ranked) else "stop",
        }
        for rank, ranked in enumerate(zip(*(caption.top for caption in captions), strict=False))
    ]
    head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": _MODEL}
    if chat.stream:
        return _events(head, choices, with_usage=bool(chat.stream_options and chat.stream_options.include_usage))
    return head | {"object": "chat.completion", "choices": choices, "usage": _USAGE}


def _decoded(url: str) -> bytes:
    head, _, data = url.partition(",")
    if not (head.lower().startswith("data:") and head.lower().endswith(";base64")):
        raise HTTPException(400, "URLs and paths are never opened: send the image as data:image/jpeg;base64,...")
    with suppress(ValueError):
        return base64.urlsafe_b64decode(unquote(data) + "==")  # Takes both alphabets, line breaks and lost padding.
    raise HTTPException(400, "the image's data URL is not valid base64")


def _events(head: dict[str, Any], choices: list[dict[str, Any]], *, with_usage: bool) -> Response:
    """A beam search knows its first word only when it ends, so each caption comes as one piece."""
    chunks: list[dict[str, Any]] = [
        {"choices": [{"index": choice["index"], "delta": delta, "finish_reason": reason}]}
        for choice in choices
        for delta, reason in ((choice["message"], None), ({}, choice["finish_reason"]))
    ]
    if with_usage:
        chunks.append({"choices": [], "usage": _USAGE})
    events = [*(json.dumps(head | {"object": "chat.completion.chunk"} | chunk) for chunk in chunks), "[DONE]"]
    return Response("".join(f"data: {event}\n\n" for event in events), media_type="text/event-stream")
