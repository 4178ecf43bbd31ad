"""Confirm the copies that hashes have proposed, by their signatures.

A hash can't tell pages on one letterhead apart, nor one product in two colours. So each proposed cluster is gone
through from its best file down. A picture joins a better one whose signature it matches, or starts a new cluster.
That decides only what counts once. What may be dropped is for ``dropping`` to say.
"""

import base64
import binascii
from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from forte_ray.columns import PIXEL_SIGNATURE, ROW, spread, with_columns
from forte_ray.dedup.clusters import (
    ORIGINAL,
    REPRESENTATIVE,
    best_first,
    original_places,
    representative_places,
)
from forte_ray.executor import Executor
from forte_ray.images.perceptual_hash import SIZE
from forte_ray.images.signature import CELLS, GRIDS, LAYOUT, PARTIAL

_SUMS = [cells.shape[1] for cells in CELLS]
_FLOORS = np.repeat([grid.floor for grid in GRIDS], _SUMS)
_NOISES = np.repeat([grid.noise for grid in GRIDS], _SUMS)
_FINEST = slice(_SUMS[0])
_GLANCE = slice(128)  # of the sums. These few rule out most pairs.
# Compressing a picture anew changes many of its finest sums, and an edit changes few. These are shares of equal sums.
_UNTOUCHED = 0.99
_MOSTLY_UNTOUCHED = 0.9
_ROUNDING = 3
_FAINT = 48  # levels of contrast
_MOST_COMPARED = 512  # pictures that all meet each other


def _parsed(text: str | None) -> np.ndarray | None:
    """Return a signature as one record of ``LAYOUT``, or None for anything else."""
    try:
        data = base64.b64decode(text or "")
    except (binascii.Error, ValueError):
        return None
    return np.frombuffer(data, LAYOUT) if len(data) == LAYOUT.itemsize else None


def _pixels(signatures: np.ndarray) -> np.ndarray:
    return signatures["width"].astype(np.int64) * signatures["height"]


def described_by(signatures: pa.ChunkedArray, perceptual_hashes: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's QUALITY, and a hash of what its pixels don't show, which is mostly 0.

    The better file has more stored pixels, and then more bytes. Without a signature, the perceptual hash has a size.
    """
    qualities, unseen = np.zeros((2, len(signatures)), np.int64)
    for place, (text, hashed) in enumerate(zip(signatures, perceptual_hashes.to_pylist(), strict=True)):
        if (record := _parsed(text.as_py())) is not None:
            qualities[place] = (_pixels(record) << 32 | record["file_bytes"])[0]
            unseen[place] = record["unseen"].astype(np.int64)[0]
        elif hashed:
            qualities[place] = int.from_bytes(hashed[-SIZE:], "big") % 2**31 << 32
    return qualities, unseen


def signatures_in(table: pa.Table) -> pa.ChunkedArray:
    """Return a table's signatures. Embeddings from elsewhere have none."""
    if PIXEL_SIGNATURE in table.column_names:
        return table[PIXEL_SIGNATURE]
    return pa.chunked_array([pa.nulls(len(table), pa.string())])


def needs_signature(proposed: pa.Table) -> np.ndarray:
    """Return a mask of the rows to compare: one for each exact image, in the clusters that have several."""
    original = proposed[ORIGINAL].to_numpy()
    representatives = proposed[REPRESENTATIVE].to_numpy()
    joined = representatives[original & (representatives != proposed[ROW].to_numpy())]
    return original & np.isin(representatives, joined)


def _differences(sums: np.ndarray, other_sums: np.ndarray) -> np.ndarray:
    """Return how far apart sums are, modulo 256."""
    return np.abs((sums - other_sums).view(np.int8).astype(np.int16))


def _tolerances(picture: np.ndarray) -> np.ndarray:
    """Return how far each sum of a picture may be from that of a copy which is no smaller."""
    return _FLOORS + _NOISES // max(int(_pixels(picture)), 1)


def _matches(picture: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the signatures ``others`` that differ from one only as a resized or recompressed copy does."""
    differences = _differences(others["sums"], picture["sums"])
    matches = (differences <= _tolerances(picture)).all(axis=1)
    finest = differences[:, _FINEST]
    largest = finest.max(axis=1)
    # In a faint picture, such as a mask of class numbers, a small difference is a large one. A plain colour has none.
    contrast = np.maximum(others["contrast"], picture["contrast"])
    is_flat = (contrast == 0) & ((others["unseen"] | picture["unseen"]) == 0)
    is_small_beside_contrast = (contrast > 0) & (largest <= contrast // 2)
    matches &= (contrast >= _FAINT) | is_small_beside_contrast | is_flat
    # Where nothing has added noise, any difference is real.
    same_size = (others["width"] == picture["width"]) & (others["height"] == picture["height"])
    equal = (finest == 0).mean(axis=1)
    is_edit = (equal >= _UNTOUCHED) | ((equal >= _MOSTLY_UNTOUCHED) & (largest > _ROUNDING))
    is_edit &= differences.any(axis=1)  # such as a JPEG file that was saved as PNG
    is_edit |= (others["lossless"] & picture["lossless"]) > 0
    holds_more = ((others["flags"] | picture["flags"]) & PARTIAL) > 0
    return matches & ~(same_size & is_edit) & ~holds_more


def are_near_copies(one: str | None, other: str | None) -> bool:
    """Return whether two signatures confirm that their pictures are one."""
    records = [record for record in map(_parsed, (one, other)) if record is not None]
    records.sort(key=lambda record: int(_pixels(record)[0]))
    return len(records) == 2 and bool(_matches(records[0][0], records[1])[0])


def _neighbourhoods(signatures: np.ndarray, places: np.ndarray) -> Iterator[np.ndarray]:
    """Halve a large cluster by its most varied sum, again and again. A few copies are parted, and count as distinct."""
    if len(places) <= _MOST_COMPARED:
        yield places
        return
    sample = signatures["sums"][places[:: len(places) // _MOST_COMPARED]]
    around_first = (sample - sample[0]).view(np.int8)
    varied = np.abs(around_first.astype(np.int16)).mean(axis=0).argmax()
    order = np.argsort((signatures["sums"][places, varied] - sample[0, varied]).view(np.int8), kind="stable")
    for half in np.array_split(places[order], 2):
        yield from _neighbourhoods(signatures, np.sort(half))


def _leaders(signatures: np.ndarray) -> np.ndarray:
    """Return the place of the best picture that each matches, or its own. The signatures come best first."""
    leaders = np.arange(len(signatures))
    remaining = leaders.copy()
    while True:
        parts = list(_neighbourhoods(signatures, remaining))
        for part in parts:
            distinct = [part[0]]
            for place in part[1:]:
                picture = signatures[place]
                glance = _differences(signatures["sums"][distinct, _GLANCE], picture["sums"][_GLANCE])
                candidates = np.compress((glance <= _tolerances(picture)[_GLANCE]).all(axis=1), distinct)
                if len(matches := candidates[_matches(picture, signatures[candidates])]):
                    leaders[place] = matches[0]
                else:
                    distinct.append(place)
        leaders = leaders[leaders]
        before = len(remaining)
        remaining = np.flatnonzero(leaders == np.arange(len(leaders)))
        if len(parts) == 1 or 2 * len(remaining) > before:  # otherwise one picture may lead several parts
            return leaders


def confirm(proposed: pa.Table) -> pa.Table:
    """Return whole clusters with their final REPRESENTATIVE.

    The rows of ``needs_signature`` should have their signatures. If a row or its representative has none, the proposal
    stands: the picture counts once, which is safe for the error rate.
    """
    rows = proposed[ROW].to_numpy()
    proposals = proposed[REPRESENTATIVE].to_numpy()
    texts = signatures_in(proposed)
    representatives = proposals.copy()
    order = best_first(proposed)
    compared = order[needs_signature(proposed)[order]]
    compared = compared[np.argsort(proposals[compared], kind="stable")]
    for cluster in np.split(compared, np.flatnonzero(np.diff(proposals[compared])) + 1):
        records = {
            place: record for place in cluster if (record := _parsed(texts[place].as_py())) is not None
        }
        if records and cluster[0] in records:
            places = np.array(list(records))
            representatives[places] = rows[places[_leaders(np.concatenate(list(records.values())))]]
    confirmed = with_columns(proposed, {REPRESENTATIVE: representatives[original_places(proposed)]})
    return confirmed.drop_columns(list({PIXEL_SIGNATURE} & {*proposed.column_names}))


def confirmed_places(executor: Executor, proposed: pa.Table) -> np.ndarray:
    """Return the place of each row's representative. ``proposed`` has all the clusters of some ascending rows."""

    def signatures(table: pa.Table) -> pa.Table:
        return pa.table({ROW: table[ROW], PIXEL_SIGNATURE: signatures_in(table)})

    if (needed := needs_signature(proposed)).any():
        fetched = executor.gather(signatures, "Confirming", proposed[ROW].to_numpy()[needed])
        proposed = proposed.append_column(PIXEL_SIGNATURE, spread(fetched[PIXEL_SIGNATURE], needed))
    return representative_places(confirm(proposed))
