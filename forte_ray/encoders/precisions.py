"""Which precision an encoder runs in. New embeddings record theirs, and a model's are followed on any hardware."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from forte_ray.encoders.kinds import kind_of
from forte_ray.errors import InputError, note
from forte_ray.inputs.encoder_spec import MIXED, EncoderSpec


def settled(
    specs: Sequence[EncoderSpec], asked: str, fastest: Callable[[], Sequence[str]]
) -> list[EncoderSpec]:
    """For embeddings that follow no model. ``fastest`` lists the hardware's precisions, in order."""

    def choice(spec: EncoderSpec) -> str | None:
        if not (own := kind_of(spec.checkpoint).precisions(spec)):
            return None
        if asked == "auto":
            return next(p for p in fastest() if p in own and (p != "int8" or spec.measured_in_int8))
        if asked not in own:
            raise InputError(
                f"{spec.name} has no {asked} form. Give --precision {' or '.join(['auto', *own])}."
            )
        return asked

    return [replace(spec, precision=choice(spec)) for spec in specs]


def running(spec: EncoderSpec, asked: str) -> str:
    """What its class is told. One that has no record takes the option, where ``auto`` is the fastest float."""
    return asked if spec.precision in (None, MIXED) else str(spec.precision)


def check_following(specs: Sequence[EncoderSpec], asked: str) -> None:
    """For a model's encoders."""
    for spec in specs:
        if asked == "int8" and spec.precision is None and kind_of(spec.checkpoint).precisions(spec):
            raise InputError(
                "This model was fitted in floating point, so images in int8 would all look a little odd to it. "
                "Leave --precision out, or fit it again with --precision int8."
            )
    if asked != "auto" and (others := {running(spec, asked) for spec in specs} - {asked}):
        note(
            f"The model was fitted in {' and '.join(sorted(others))}, and its error rates hold only in that, so "
            f"--precision {asked} is not used. To change it, fit again."
        )


def check_speed(specs: Sequence[EncoderSpec], fastest: Callable[[], Sequence[str]]) -> None:
    recorded = {spec.precision for spec in specs if spec.precision} - {MIXED, "float32"}
    if recorded and (slow := recorded - {*fastest()}):
        note(
            f"This hardware is not made for {' or '.join(sorted(slow))}, so it imitates it. The error rates hold. "
            f"A model that is fitted here, in {fastest()[0]}, may be faster."
        )
