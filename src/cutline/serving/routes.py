"""cutline's own API."""

import csv
import io
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from pydantic import BaseModel, Field
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException

from cutline.data.spreadsheet import escape_cell
from cutline.inference.results import Caption, WordFocus
from cutline.serving import MAX_TOP
from cutline.serving.service import Refused, Served, Service, preview_of

router = APIRouter()

_FILE = {"type": "string", "format": "binary"}
_FORM = {"type": "object", "properties": {"images": {"type": "array", "items": _FILE}}, "required": ["images"]}
_ONE_IMAGE = {"application/octet-stream": {"schema": _FILE}}


def _taking(content: dict[str, Any]) -> dict[str, Any]:
    return {"requestBody": {"required": True, "content": content}}


def _giving(media_type: str) -> dict[str, Any]:
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


class Alternative(BaseModel):
    caption: str
    log_prob: float = Field(description="Ranks the captions of one image. It is not the chance of being right.")
    cut_off: bool = Field(description="The length limit came before the caption's end.")


class Captioned(Alternative):
    name: str = Field(description="The uploaded file's name.")
    alternatives: list[Alternative]


class Failed(BaseModel):
    name: str
    error: str


class Results(BaseModel):
    results: list[Captioned | Failed]


class Row(BaseModel):
    image: str
    caption: str


class Health(BaseModel):
    status: str
    can_locate: bool


@router.post("/caption", openapi_extra=_taking({"multipart/form-data": {"schema": _FORM}} | _ONE_IMAGE))
async def caption(
    request: Request,
    service: Served,
    top: Annotated[int, Query(ge=1, le=MAX_TOP, description="Captions for each image, the first included.")] = 1,
) -> Results:
    """Caption the files of a form, or one image sent as the body. Results are in the order sent.

    An image that cannot be read gets an error in its place. If none can, the request is refused.
    """
    if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
        names, images = await _files_of(request, service)
    else:
        names, images = [""], [await request.body()]
    if not images:
        raise HTTPException(400, "the form holds no file: send one as in curl -F images=@photo.jpg")
    results = await service.caption(images, top)
    if isinstance(first := results[0], Refused) and all(isinstance(result, Refused) for result in results):
        raise HTTPException(first.status, f"{names[0]}: {first.reason}" if names[0] else first.reason)
    return Results(results=list(map(_result, names, results)))


async def _files_of(request: Request, service: Service) -> tuple[list[str], list[bytes]]:
    """A form's names and contents."""
    try:
        async with request.form(max_files=service.max_images) as form:
            files = [file for _, file in form.multi_items() if isinstance(file, UploadFile)]
            return [file.filename or "" for file in files], [await file.read() for file in files]
    except HTTPException as error:
        raise service.too_many_images() if "Too many files" in error.detail else error from None


def _result(name: str, result: Caption | Refused) -> Captioned | Failed:
    if isinstance(result, Refused):
        return Failed(name=name, error=result.reason)
    first, *others = (Alternative(caption=one.text, log_prob=one.log_prob, cut_off=one.cut_off) for one in result.top)
    return Captioned(**dict(first), name=name, alternatives=others)


@router.post("/locate", openapi_extra=_taking(_ONE_IMAGE))
async def locate(request: Request, service: Served, caption: Annotated[str, Query(max_length=1000)]) -> list[WordFocus]:
    """Where the model looks for each word of a caption, in fractions of the upright image."""
    if not service.captioner.can_locate:
        raise HTTPException(400, "this model cannot show where it looks: that takes a grid or region stream")
    return await service.examine(await request.body(), partial(service.captioner.locate, caption=caption))


@router.post("/preview", openapi_extra=_taking(_ONE_IMAGE), **_giving("image/jpeg"))
async def preview(request: Request, service: Served) -> Response:
    """A small upright JPEG of an image in any supported format."""
    return Response(await service.examine(await request.body(), preview_of), media_type="image/jpeg")


@router.post("/csv", **_giving("text/csv"))
def table(rows: Annotated[list[Row], Field(max_length=100_000, fail_fast=True)]) -> Response:
    """A CSV for `cutline train`, in which no cell is a formula to a spreadsheet."""
    text = io.StringIO()
    cells = ((escape_cell(row.image), escape_cell(" ".join(row.caption.split()))) for row in rows)
    csv.writer(text, quoting=csv.QUOTE_ALL).writerows([("image", "caption"), *cells])
    # Without the byte order mark, Excel does not read it as UTF-8.
    return Response(text.getvalue().encode("utf-8-sig", "replace"), media_type="text/csv")


@router.get("/health", openapi_extra={"security": []})
async def health(service: Served) -> Health:
    """Answers once the model is ready. It needs no API key."""
    return Health(status="ok", can_locate=service.captioner.can_locate)


@router.get("/metrics", **_giving("text/plain"))
async def metrics(service: Served) -> Response:
    """Counts and timings for Prometheus."""
    return Response(generate_latest(service.monitor.registry), media_type=CONTENT_TYPE_LATEST)
