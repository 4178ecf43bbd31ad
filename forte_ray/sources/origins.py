"""Open images again, from where a model or a file of embeddings says that they were."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from forte_ray.errors import InputError
from forte_ray.notes import collecting
from forte_ray.options.base import PathLike
from forte_ray.schema.origin import Origin
from forte_ray.sources.open_source import Sources, open_source
from forte_ray.sources.plan_reads import plan_reads
from forte_ray.sources.rows import Rows
from forte_ray.sources.source import Source


def open_images(
    source: Sources, image_column: str | None = None, image_root: PathLike | None = None
) -> Source:
    with collecting(silent=True):  # about files left out, which was said when they were embedded
        images = open_source(source, prefer_images=True, image_column=image_column, image_root=image_root)
    if not images.holds_images:
        raise InputError(f"{images} holds embeddings, and not their images.")
    return images


def images_still_at(origins: Sequence[Origin], slices: int | None, decoder: int) -> Iterator[Rows]:
    """Yield the rows of each origin that can still be opened, as a model with these settings reads them."""
    for origin in origins:
        rows = None
        with suppress(InputError), collecting(silent=True):
            rows = plan_reads(replace(open_images(**origin), slices=slices, decoder=decoder))
        if rows:
            yield rows
