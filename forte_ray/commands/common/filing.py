"""Tell the steps of `audit` and `inspect` where a run's rows are filed, and where their files can be read again."""

from contextlib import suppress

from forte_ray.annotations.classes import Classes
from forte_ray.annotations.originals import Originals
from forte_ray.cleaning.label_check import LabelColumn
from forte_ray.columns import FOLDER, SPLIT
from forte_ray.engine.runs import Run
from forte_ray.errors import InputError
from forte_ray.sources.runs.manifest import SourceManifest


def filing_of(run: Run, label_column: str | None, level: int | None) -> tuple[Classes, Originals | None]:
    """Call this once the rows are embedded, since only then is it known how many each archive holds."""
    source, manifest = run.source, run.manifest()
    originals = originals_of(run, manifest, gives_files=source.holds_images)
    classes = Classes(
        None if label_column == FOLDER else label_column,
        SPLIT if SPLIT in source.guessed_columns else None,
        level,
    )
    return classes.in_files(originals.manifest if originals else manifest), originals


def label_column_of(run: Run, name: str | None) -> LabelColumn | None:
    """Return the column that the user has named for labels, if any. Raises ``InputError`` if it can't hold those."""
    if not name:
        return None
    column = LabelColumn(name, run.source.class_names.get(name, ()))
    column.require_single(run.rows.schema.field(name).type, run.rows.of_slices)
    return column


def originals_of(run: Run, manifest: SourceManifest, gives_files: bool) -> Originals | None:
    """Return None for embeddings that can't be traced to their images."""
    with suppress(InputError):
        of_images = manifest if run.source.holds_images else manifest.of_images()
        if run.source.holds_images or run.source.same_rows_as or of_images is not manifest:
            return Originals(of_images, run.folder.location, gives_files)
    return None
