"""The bodies of requests and answers, as the OpenAPI document gives them."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Embeddings(BaseModel):
    model_config = ConfigDict(extra="forbid", strict=True)

    embeddings: dict[str, list[list[float | None] | None]] = Field(
        description="For each of the model's encoders, a list of embeddings."
    )
    ids: list[str | int] | None = Field(None, description="One for each row. By default, its position.")
    encoder_record: str | None = Field(
        None, description="How they were made: the column that `embed` writes."
    )


class Result(BaseModel):
    """Also has each encoder's precision, recall, density and coverage, the properties, and a scan's columns."""

    model_config = ConfigDict(extra="allow")

    id: str
    score: float | None = Field(description="Higher is odder.")
    p_value: float | None
    is_outlier: bool | None = Field(description="Whether the p-value is at most alpha.")
    nearest_id: str | None = Field(description="The closest trusted image.")
    nearest_distance: float | None = Field(description="The cosine distance to it.")
    keep: bool = Field(description="False if the image failed or is flagged.")
    reason: str | None = Field(
        description="Null if it is kept, else failed, content, appearance, detail or rejected."
    )
    defect: str | None = Field(description="Null, or a word for what is wrong with a flagged image.")
    region: list[float] | None = Field(
        description="Null, or the left, top, right and bottom of a flagged image's oddest part, as shares of it."
    )
    error: str | None = Field(description="Null, or why this image has no score.")


class WarningBody(BaseModel):
    code: str
    message: str


class Results(BaseModel):
    results: list[Result] = Field(description="One for each image or slice, in order.")
    skipped: int = Field(description="DICOM objects that hold no image.")
    model: str = Field(description="The fingerprint of the model that gave them.")
    warnings: list[WarningBody] = Field(description="What to know about the results.")


class Description(BaseModel):
    fingerprint: str
    encoders: dict[str, int] = Field(description="The length of each one's embeddings.")
    takes_images: bool
    views: list[str] = Field(description="What it judges: content, and perhaps appearance and patches.")
    detector: str
    k: int
    shards: int
    rows: dict[str, int] = Field(description="Of the trusted source.")
    alpha: float
    limits: dict[str, int]
    warnings: list[WarningBody] = Field(description="From fitting the model.")
    rollout_error: str | None = Field(
        description="Why a newer model at the server's path is not being served."
    )


class Health(BaseModel):
    status: str


class Problem(BaseModel):
    detail: str


def problems(meanings: dict[int, str]) -> dict[int | str, dict[str, Any]]:
    return {status: {"model": Problem, "description": meaning} for status, meaning in meanings.items()}


_FILE = {"type": "string", "format": "binary"}
_FILES = {"type": "object", "required": ["files"], "properties": {"files": {"type": "array", "items": _FILE}}}
SCORE_BODY = {
    "required": True,
    "content": {
        "multipart/form-data": {"schema": _FILES},
        "application/octet-stream": {"schema": _FILE},
        "application/json": {"schema": Embeddings.model_json_schema()},
    },
}
