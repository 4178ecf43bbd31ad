"""Hold the calibration rows to a batch's requirements. Otherwise what those take out would look like drift."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from forte_ray.columns import PROPERTIES, ROW
from forte_ray.detection.scorer import Scorer
from forte_ray.index.shard import Shard, Side
from forte_ray.index.sharded import ShardedIndex
from forte_ray.notes import note
from forte_ray.schema.properties import PROPERTY_COLUMNS
from forte_ray.sources.requirements import Requirement


def held_to(requirements: Sequence[Requirement], scorer: Scorer, index: ShardedIndex) -> Scorer:
    """Return the scorer with only the calibration rows that meet the requirements, as far as that can be told."""
    if not requirements:
        return scorer
    trusted = pa.concat_tables(index.call(_properties)).sort_by(ROW)
    has_properties = not trusted[PROPERTIES].null_count and not scorer.scans
    applicable = [one for one in requirements if has_properties and one.names <= set(PROPERTY_COLUMNS)]
    masks = (one.is_met(trusted).to_numpy(zero_copy_only=False) for one in applicable)
    chosen = np.all([np.ones(len(trusted), bool), *masks], axis=0)
    if len(applicable) < len(requirements) or not chosen.any():
        cause = (
            "the model stores only the properties of its images" if chosen.any() else "none of them meets it"
        )
        note(
            "rule_not_calibrated",
            f"A condition of --require can't be applied to the trusted images, since {cause}. Unless they all meet it, "
            "what it takes out of the batch may look like drift. Fit on images that meet it.",
        )
    return scorer.calibrated_on(chosen) if chosen.any() else scorer


def _properties(shard: Shard) -> pa.Table:
    calibrates = shard.members.sides == Side.CALIBRATION
    return pa.table({ROW: shard.members.rows[calibrates], PROPERTIES: shard.texts("properties", calibrates)})
