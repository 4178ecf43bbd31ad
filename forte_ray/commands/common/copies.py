"""What `audit` and `inspect` both say about the copies that they keep."""

from collections import Counter

import pyarrow.compute as pc

from forte_ray.auditing.shortlist import KIND, Shortlist
from forte_ray.columns import ID
from forte_ray.notes import note


def warn_of_kept_copies(counts: Counter[str], shortlist: Shortlist) -> None:
    """Warn of the copies that are not dropped. ``counts`` has each of ``COPY_KINDS``."""
    for row in shortlist.dropped.filter(pc.field(KIND) == "conflict")[:1].to_pylist():
        note(
            "label_conflicts",
            f"{counts['conflict']:,} picture(s) are filed under another class as well, such as {row[ID]} and "
            f"{row['copy_of']}. Neither is dropped as a copy. If these are no classes, give --ignore-labels.",
        )
    if counts["unconfirmed"]:
        note(
            "unconfirmed_copies",
            f"{counts['unconfirmed']:,} row(s) look like copies, and count once. They are not dropped, since these "
            "embeddings have no pixel_signature to confirm it. Give the images, or embed them again.",
        )
