"""Find the properties in which a batch differs from the trusted images.

Each condition, such as "under 200 pixels wide", gets Fisher's exact test. The conditions come from both samples
pooled, which tells nothing of which row is whose, so the tests stay exact. Bonferroni's rule corrects for their number.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.auditing.changes.candidates import Candidate, Change
from forte_ray.auditing.unit_samples import Samples
from forte_ray.columns import with_columns
from forte_ray.notes import note
from forte_ray.schema.properties import parse_properties

_QUANTILES = (0.01, 0.03, 0.1, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9, 0.97, 0.99)
_BORDER_SHARES = (0.05, 0.2, 0.35)
_COLOURS = ("white", "black", "grey", "coloured")
_MOSTLY = 0.7
_MOST_CATEGORIES = 10
_LONGEST_CATEGORY = 40
_LEAST_DIFFERENCE = 0.02  # between two shares. A large batch proves smaller ones, which nobody would act on.


class Property(NamedTuple):
    name: str
    column: str
    phrase: str  # what an image does, with a place for a value such as "under 200" or "PNG"
    weight: float = (
        1  # lower for those that mostly follow from another change, so that the cause is listed first
    )
    subject: str = ""  # if only some images have it


_PROPERTIES = (
    Property("format", "format", "have the format {}"),
    Property("borders", "border_share", "have {}"),
    Property("size", "longer_side", "measure {} pixels on their longer side"),
    Property("compression", "jpeg_quality", "have a quality {}", subject="JPEG files"),
    Property("brightness", "brightness", "have a brightness {}, where white is 1"),
    Property("aspect", "aspect", "have a ratio of width to height {}", 0.8),
    Property("contrast", "contrast_ratio", "have a contrast {}", 0.8),
    Property("sharpness", "sharpness", "have a sharpness {}", 0.8),
    Property("colour", "colourfulness", "have a colourfulness {}", 0.8),
    Property("file_size", "bytes_per_pixel", "take {} bytes for each pixel", 0.5),
    Property("matrix", "matrix", "have a matrix of {}"),
    Property("voxel_size", "pixel_spacing", "have pixels {} mm wide"),
    Property("slice_spacing", "slice_spacing", "have slices {} mm apart"),
    Property("manufacturer", "manufacturer", "come from a scanner by {}"),
    Property("scanner_model", "scanner_model", "come from the scanner model {}"),
    Property("field_strength", "field_strength", "have a field strength {} T"),
    Property("repetition_time", "repetition_time", "have a repetition time {} ms", 0.9),
    Property("echo_time", "echo_time", "have an echo time {} ms", 0.9),
    Property("inversion_time", "inversion_time", "have an inversion time {} ms", 0.9),
    Property("flip_angle", "flip_angle", "have a flip angle {} degrees", 0.9),
)


class _Condition(NamedTuple):
    words: str
    holds: np.ndarray  # a mask of the pooled rows that have the property
    rule: str  # the same, as `--require` takes it


def property_changes(samples: Samples, things: str) -> list[Candidate]:
    """Return a candidate for each property that might have changed. ``things`` is "images" or "scans"."""
    from scipy.stats import hypergeom  # half a second

    batch, held_out = samples.batch, samples.held_out
    table = _pooled(samples)
    in_batch = np.arange(len(table)) < len(batch)
    tested = {
        entry: conditions
        for entry in _PROPERTIES
        if 0 < in_batch[_known(table, entry)].sum() < _known(table, entry).sum()
        and (conditions := _conditions(table.filter(_known(table, entry)), entry))
    }
    candidates = []
    for entry, conditions in tested.items():
        places = np.flatnonzero(_known(table, entry))
        is_new = in_batch[places]
        holds = np.array([condition.holds for condition in conditions])
        shares, trusted_shares = holds[:, is_new].mean(axis=1), holds[:, ~is_new].mean(axis=1)
        p_values = hypergeom.sf(
            holds[:, is_new].sum(axis=1) - 1, len(places), holds.sum(axis=1), is_new.sum()
        )
        p_values *= len(conditions) * len(tested)
        # The plainest condition is first, and is the one that is listed if several pass.
        for best in np.argsort(trusted_shares - shares, kind="stable"):
            share, trusted_share = shares[best], trusted_shares[best]
            if p_values[best] >= 1 or share - trusted_share < _LEAST_DIFFERENCE:
                continue
            subject = entry.subject or things
            text = (
                f"{share:.0%} of {subject} {entry.phrase.format(conditions[best].words)}; "
                f"{trusted_share:.0%} of trusted {subject} do."
            )
            bars = "" if entry.name == "borders" else _bars(table, places[is_new & holds[best]], in_batch)
            excess = (share - trusted_share) / (1 - trusted_share) * is_new.sum() / len(batch)
            change = Change(
                kind="property",
                name=entry.name,
                text=text + _medians(table[entry.column].take(places), is_new, entry) + bars,
                before=held_out.examples(places[~is_new & ~holds[best]] - len(batch)),
                after=batch.examples(places[is_new & holds[best]]),
                folders={},
                condition=conditions[best].rule,
                share=round(float(excess), 4),
            )
            candidates.append(Candidate(change, p_values[best], entry.weight * excess))
    return candidates


def warn_if_unmeasured(samples: Samples) -> None:
    """Warn if only one side has properties."""
    batch, trusted = (any(side.properties) for side in (samples.batch, samples.held_out))
    if len(samples.batch) and batch != trusted:
        whose = "The model was fitted on embeddings that" if batch else "These embeddings"
        note(
            "embed_again",
            f"{whose} have no image_properties, so a change of size, format or brightness can't be named. Give the "
            "images, or embed them again.",
        )


def _pooled(samples: Samples) -> pa.Table:
    """Return the properties of the batch's sample and then of the trusted one, with those that are made of two."""
    texts = pa.array(np.append(samples.batch.properties, samples.held_out.properties), pa.string())
    table = parse_properties(texts)
    is_slice = table["pixel_spacing"].is_valid()
    width, height = table["width"], table["height"]
    matrix = pc.binary_join_element_wise(width.cast(pa.string()), height.cast(pa.string()), " by ")
    derived = {
        "longer_side": pc.if_else(is_slice, None, pc.max_element_wise(width, height)),
        "matrix": pc.if_else(is_slice, matrix, None),
    }
    return with_columns(table, derived)


def _known(table: pa.Table, entry: Property) -> np.ndarray:
    return table[entry.column].is_valid().to_numpy()


def _conditions(table: pa.Table, entry: Property) -> list[_Condition]:
    """Return the conditions that some of these rows meet, and not all."""
    values = table[entry.column].to_numpy()
    if entry.name == "borders":
        conditions = _of_borders(values, table["border_colour"].to_numpy())
    elif values.dtype == object:
        conditions = _of_categories(values, entry.column)
    else:
        conditions = _of_numbers(values, entry.column)
    return [condition for condition in conditions if 0 < condition.holds.sum() < len(values)]


def _of_numbers(values: np.ndarray, column: str) -> Iterator[_Condition]:
    def rule(sign: str, threshold: float) -> str:
        names = ("width", "height") if column == "longer_side" else (column,)
        return (" and " if sign == "<" else " or ").join(f"{name} {sign} {threshold:g}" for name in names)

    for threshold in sorted({float(f"{quantile:.2g}") for quantile in np.quantile(values, _QUANTILES)}):
        yield _Condition(f"under {threshold:,g}", values < threshold, rule("<", threshold))
        yield _Condition(f"over {threshold:,g}", values > threshold, rule(">", threshold))


def _of_categories(values: np.ndarray, column: str) -> Iterator[_Condition]:
    categories, counts = np.unique(values, return_counts=True)
    for category in categories[np.argsort(-counts, kind="stable")[:_MOST_CATEGORIES]]:
        words = category[:_LONGEST_CATEGORY]
        if column == "matrix":
            rule = "width == {} and height == {}".format(*category.split(" by "))
        else:
            rule = f"{column} == {words!r}" if words == category else f"{words!r} in {column}"
        yield _Condition(words, values == category, rule)


def _of_borders(shares: np.ndarray, colours: np.ndarray) -> Iterator[_Condition]:
    yield _Condition("no borders", shares < _BORDER_SHARES[0], f"border_share < {_BORDER_SHARES[0]}")
    for colour in _COLOURS:
        for least in _BORDER_SHARES:
            extent = f" that cover over {least:.0%} of them" if least > _BORDER_SHARES[0] else ""
            rule = f"border_colour == {colour!r} and border_share > {least}"
            yield _Condition(f"{colour} borders{extent}", (colours == colour) & (shares > least), rule)


def _bars(table: pa.Table, changed: np.ndarray, in_batch: np.ndarray) -> str:
    """Return a sentence on the borders that most of the changed images have, and few trusted ones do.

    Padding changes the size and the ratio too, and those may be proved where the borders themselves are not.
    """
    has_border = table["border_share"].fill_null(0).to_numpy() > _BORDER_SHARES[0]
    for colour in _COLOURS:
        has_bars = has_border & (table["border_colour"].to_numpy() == colour)
        if has_bars[changed].mean() > _MOSTLY and has_bars[~in_batch].mean() < 1 - _MOSTLY:
            return f" Most of those have {colour} borders."
    return ""


def _medians(values: pa.ChunkedArray, is_new: np.ndarray, entry: Property) -> str:
    """Return a sentence on the two medians of a measurement, if they differ."""
    if pa.types.is_string(values.type) or entry.name == "borders":
        return ""
    new, trusted = (float(f"{np.median(values.to_numpy()[side]):.3g}") for side in (is_new, ~is_new))
    return f" The median is {new:,g}, and was {trusted:,g}." if new != trusted else ""
