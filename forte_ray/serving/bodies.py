"""Read a request's body: one file, several, or embeddings."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import numpy as np
import pyarrow as pa
from pydantic import ValidationError
from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request

from forte_ray.columns import ERROR, ID, ROW, embedding_column
from forte_ray.detection.scorer import Scorer
from forte_ray.errors import InputError, TooLarge, first_line
from forte_ray.schema.embedding_record import EmbeddingRecord
from forte_ray.schema.input_schema import InputSchema
from forte_ray.serving.schemas import Embeddings
from forte_ray.sources.in_memory.uploads import Upload

_BODY_SECONDS = 60
_JSON_BYTES = 48  # allowed for each number. Parsed, a body of zeros is 20 times its size.
_LONGEST_ID = 1024
_RECORD_BYTES = 16 << 10


def media_type(request: Request) -> str:
    return request.headers.get("content-type", "").partition(";")[0].strip().lower()


@asynccontextmanager
async def _arriving() -> AsyncIterator[None]:
    try:
        async with asyncio.timeout(_BODY_SECONDS):
            yield
    except (TimeoutError, ClientDisconnect):
        raise HTTPException(408, f"The body did not arrive within {_BODY_SECONDS} seconds.") from None


async def read_uploads(request: Request, name: str | None, most: int) -> list[Upload]:
    async with _arriving():
        if media_type(request) == "multipart/form-data":
            uploads = await _parts(request, most)
        else:
            uploads = [Upload(name or "0", body)] if (body := await request.body()) else []
    if not uploads:
        raise InputError("There is no image. Send one as the body, or several as multipart `files`.")
    _require_short([upload.name for upload in uploads])
    return uploads


class _Parser(MultiPartParser):
    spool_max_size = 1 << 40  # scans stay off the disk
    ended = False

    def on_end(self) -> None:
        self.ended = True


async def _parts(request: Request, most: int) -> list[Upload]:
    parser = _Parser(request.headers, request.stream(), max_files=most, max_fields=most)
    try:
        form = await parser.parse()
        if not parser.ended:
            raise ValueError("it ends before its last boundary")
    except (MultiPartException, ValueError) as error:
        if str(error).startswith("Too many"):
            raise TooLarge(f"There are more files than the limit of {most}.") from None
        raise InputError(f"The multipart body can't be read: {first_line(error)}.") from None
    uploads = []
    for place, (field, part) in enumerate(form.multi_items()):
        if field != "files" or not isinstance(part, UploadFile):
            raise InputError(
                "Every part must be called `files` and have a file name, as in `curl -F files=@a.jpg`."
            )
        uploads.append(Upload(part.filename or str(place), await part.read()))
        await part.close()
    return uploads


async def read_embeddings(request: Request, scorer: Scorer, most: int) -> tuple[pa.Table, InputSchema]:
    """Return the rows, and what a model must know of them. The scorer gives an error to a row of the wrong length."""
    widths = scorer.space.widths
    body = bytearray()
    room = most * (_JSON_BYTES * sum(widths.values()) + _LONGEST_ID) + _RECORD_BYTES
    async with _arriving():
        async for piece in request.stream():
            body += piece
            if len(body) > room:
                raise TooLarge(f"The JSON is larger than {most} rows of this model's embeddings can be.")
    try:
        sent = Embeddings.model_validate_json(body)
    except ValidationError as error:
        first = error.errors(include_input=False)[0]
        raise InputError(
            f"The JSON can't be used. At /{'/'.join(map(str, first['loc']))}: {first['msg']}."
        ) from None
    record = EmbeddingRecord.parse(sent.encoder_record, "the JSON")
    stated = widths | {name: spec.width for name, spec in record.specs.items()}
    schema = InputSchema(
        widths={name: stated.get(name, 0) for name in sent.embeddings},
        record=record,
        of_slices=record.of_slices,
    )
    vectors = {name: rows for name, rows in sent.embeddings.items() if name in widths}
    ids = range(len(next(iter(sent.embeddings.values()), []))) if sent.ids is None else sent.ids
    if not ids or any(len(rows) != len(ids) for rows in vectors.values()):
        raise InputError("Send at least one row, with as many embeddings for each encoder as there are ids.")
    if len(ids) > most:
        raise TooLarge(f"There are more rows than the limit of {most}.")
    _require_short(names := list(map(str, ids)))
    columns = {
        embedding_column(name): pa.array(rows, pa.list_(pa.float32())) for name, rows in vectors.items()
    }
    return pa.table(
        {ID: names, ERROR: pa.nulls(len(ids), pa.string()), ROW: np.arange(len(ids)), **columns}
    ), schema


def _require_short(names: list[str]) -> None:
    if max(map(len, names)) > _LONGEST_ID:
        raise InputError(f"A name is longer than the limit of {_LONGEST_ID:,} characters.")
