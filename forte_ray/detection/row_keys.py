"""What each row is a copy of, and which group it is in."""

import hashlib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from forte_ray.columns import ERROR, ID, NEAR_HASH, PIXEL_HASH, ROW, usable
from forte_ray.dedup.clusters import (
    COPY,
    PERCEPTUAL_HASH,
    QUALITY,
    perceptual_hashes,
    propose,
    representative_places,
    tells_apart,
)
from forte_ray.dedup.confirmation import described_by, signatures_in
from forte_ray.detection.space import Space
from forte_ray.notes import note

GROUP = "__group"
SIDE = "__side"
PICKED = "__picked"
SEEN = "__seen"  # a hash of the pixels alone, which the models of release 0.1.0 have as COPY


def hash_key(data: bytes) -> int:
    """Return a hash of the bytes, as a uniform int64."""
    return int.from_bytes(hashlib.blake2b(data, digest_size=8).digest(), "little", signed=True)


def row_keys(table: pa.Table, space: Space, group_by: str | None) -> pa.Table:
    """Return the keys of each row: what it is a copy of, and its group.

    Pixels identify a copy where they are known, since an encoder's rounding may differ between batches.
    A row with no group is a group of its own. Only failed rows keep their id.
    """
    table, vectors = space.vectors(table)
    good = usable(table)
    nothing = pa.chunked_array([pa.nulls(len(table), pa.string())])
    pixels, perceptual = (
        table[name] if name in table.column_names else nothing for name in (PIXEL_HASH, NEAR_HASH)
    )
    pixels, labels = pixels.to_pylist(), (table[group_by] if group_by else nothing).to_pylist()
    near_hashes = perceptual_hashes(pc.if_else(good, perceptual, nothing))
    qualities, unseen = described_by(signatures_in(table), near_hashes)
    seen, groups = np.zeros((2, len(table)), np.int64)
    joined = np.hstack(list(vectors.values())) + np.float32(0)  # adding 0 turns -0 into 0
    for i, vector in zip(np.flatnonzero(good), joined, strict=True):
        known = pixels[i]
        seen[i] = hash_key(known.encode() if known else vector.tobytes())
        groups[i] = seen[i] ^ unseen[i] if labels[i] is None else hash_key(str(labels[i]).encode())
    hashes = {COPY: seen ^ unseen, PERCEPTUAL_HASH: near_hashes, QUALITY: qualities, GROUP: groups}
    if SIDE in table.column_names:
        hashes |= {name: pc.coalesce(table[name], pa.array(hashes[name])) for name in (COPY, GROUP)}
        hashes |= {name: table[name] for name in (SIDE, PICKED)} | {SEEN: seen}
    return pa.table(
        {ROW: table[ROW], **hashes, ID: pc.if_else(good, nothing, table[ID]), ERROR: table[ERROR]}
    )


def propose_copies(keys: pa.Table, rule: str, k: int) -> tuple[pa.Table, str]:
    """Return the clusters that are proposed among usable rows, and the rule for copies that was followed."""
    if rule != "exact" and keys[PERCEPTUAL_HASH].null_count < len(keys):
        proposed = propose(keys, near=True)
        if rule == "near" or tells_apart(keys, representative_places(proposed), 3 * k + 2):
            return proposed, "near"
        note(
            "exact_copies_only",
            "These images are too much alike for near copies to be told from distinct images, so only exact "
            "copies count once. `--copies near` joins them all the same.",
        )
    return propose(keys, near=False), "exact"
