"""The rules by which ``Scorer.bind`` compares an input with a model."""

import math
from collections.abc import Mapping

from forte_ray.columns import embedding_column
from forte_ray.detection.mri.scan_model import MOST_PATIENTS
from forte_ray.errors import InputError, listed, rounded_up
from forte_ray.notes import WarningRecord
from forte_ray.precision import same_precision
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.schema.input_schema import InputSchema


def require_same_embeddings(
    schema: InputSchema, widths: Mapping[str, int], specs: Mapping[str, EncoderSpec], most_slices: int | None
) -> None:
    """Refuse embeddings that are known to differ from a model's, which the other arguments describe."""
    given = schema.widths or {}
    record = schema.record

    def mismatch(cause: str) -> InputError:
        return InputError(
            f"The embeddings don't match the model: {cause}. Make them with `embed --model`, or give the images."
        )

    for encoder, width in widths.items():
        column = embedding_column(encoder)
        if encoder not in given:
            raise mismatch(f"it needs {column}, and they have {listed(map(embedding_column, given))}")
        if given[encoder] != width:
            raise mismatch(f"{column} has {given[encoder]} values, and the model's has {width}")
        if encoder in record.specs and encoder in specs:
            difference = record.specs[encoder].difference(specs[encoder], record.of_slices)
            if difference:
                raise mismatch(f"{column} was made with another {difference}")
    if record.of_slices and record.most_slices != most_slices:
        raise mismatch(
            f"they have {record.most_slices or 'all'} slices of each scan, and its --slices is {most_slices or 'all'}"
        )


def doubt_about_rounding(
    given: Mapping[str, EncoderSpec], specs: Mapping[str, EncoderSpec], encoders: list[str]
) -> WarningRecord | None:
    """Return why embeddings with these records may be rounded unlike a model's, if they may.

    Where neither side has a record, both are the user's own, and the user vouches for them.
    """
    for encoder in encoders:
        if (encoder in given) != (encoder in specs):
            unknown = "The model's embeddings" if encoder in given else "These embeddings"
            message = f"{unknown} don't record how they were made, so the two may differ in precision or preprocessing."
            return WarningRecord(code="embed_again", message=message)
        if encoder in specs and not same_precision(specs[encoder].precision, given[encoder].precision):
            theirs, ours = (side[encoder].precision or "floating point" for side in (given, specs))
            message = f"These embeddings' precision is {theirs}, and the model's {ours}."
            return WarningRecord(code="embed_again", message=message)
    return None


def out_of_reach(alpha: float, least_alpha: float, of_scans: bool, contrast: str | None) -> str:
    """Return what to tell a user whose alpha is below the least p-value. ``contrast`` is the rarest."""
    needed, held = math.ceil(1 / alpha - 1e-9) - 1, round(1 / least_alpha) - 1
    cure = f"The least alpha that works is {rounded_up(least_alpha)}"
    if not of_scans:
        return (
            f"Nothing can be flagged at alpha {alpha:g}, since the model has only {held:,} calibration rows. "
            f"{cure}. For {alpha:g}, fit on at least {3 * needed:,} distinct images."
        )
    more = f"For {alpha:g}, fit on {needed:,} patients or more"
    if contrast:
        more += f" with {contrast}, or leave those scans out"
    if needed > MOST_PATIENTS:
        more = f"A model keeps at most {MOST_PATIENTS} patients"
    return (
        f"No {contrast or 'new'} scan can be flagged at alpha {alpha:g}, as it is ranked among only {held:,} trusted "
        f"patient(s). {cure}. {more}."
    )
