"""Where the images behind a model or embeddings were read from."""

from typing import TypedDict


class Origin(TypedDict):
    """The arguments of ``open_source``."""

    source: list[str]
    image_column: str | None
    image_root: str | None
