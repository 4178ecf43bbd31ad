"""A few words for what each group of suspects shows."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from forte_ray.auditing.suspect_groups import Sketcher, unit_length
from forte_ray.columns import ROW
from forte_ray.detection.scorer import Scorer
from forte_ray.errors import InputError
from forte_ray.executor import Executor
from forte_ray.notes import note

_SEEN = 24  # of each group's most typical rows


def with_guesses(
    groups: list[dict[str, Any]],
    members: Sequence[Sequence[dict[str, Any]]],
    executor: Executor,
    scorer: Scorer,
    sketcher: Sketcher,
) -> list[dict[str, Any]]:
    """Add a guess to each group, if one of the model's encoders has a text tower that is on this machine."""
    spec = next((spec for spec in scorer.specs.values() if spec.pooling == "image_features"), None)
    if not spec or not groups or not all(members):
        return groups
    from forte_ray.encoders.vocabulary import Vocabulary  # seconds of imports

    try:
        vocabulary = Vocabulary.of(spec)
    except InputError as error:
        note("no_captions", f"The groups of suspects get no guess at what they show. {error}")
        return groups
    seen = [[row[ROW] for row in rows[:_SEEN]] for rows in members]
    wanted = np.unique(np.concatenate(seen))
    vectors = unit_length(scorer.space.vectors(executor.take(wanted, "Describing"))[1][spec.name])

    def guess(group: dict[str, Any], rows: Sequence[int]) -> str:
        mean = vectors[np.searchsorted(wanted, rows)].mean(axis=0)
        if group["reason"] == "appearance":
            return vocabulary.quality(mean - sketcher.centres[spec.name])
        return vocabulary.subject(mean)

    return [group | {"guess": guess(group, rows)} for group, rows in zip(groups, seen, strict=True)]
