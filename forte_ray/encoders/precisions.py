"""Which precision an encoder runs in. New embeddings record theirs, and a model's is followed on any hardware."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from forte_ray.encoders.kinds import traits_of
from forte_ray.errors import InputError
from forte_ray.hardware import device_for, fastest_float
from forte_ray.notes import note
from forte_ray.precision import Precision, precision_to_run
from forte_ray.schema.encoder_spec import EncoderSpec

# Lists the hardware's precisions, the fastest first. It may have to load torch.
Fastest = Callable[[], Sequence[str]]


def resolve_precision(
    specs: Sequence[EncoderSpec],
    asked: str,
    fastest: Fastest | None,
    *,
    follows_model: bool,
    of_slices: bool = False,
) -> list[EncoderSpec]:
    """Return the specs with the precision that their embeddings will have.

    ``asked`` is the user's option. A model's encoders keep their own, and then ``fastest`` is needed only to warn
    of a slow one. Raises ``InputError`` if what is asked can't be had, or would spoil the model's error rates.
    """
    if follows_model:
        _check_against_model(specs, asked)
    else:
        assert fastest
        specs = [replace(spec, precision=_choose(spec, asked, fastest, of_slices)) for spec in specs]
    if fastest:
        _warn_if_imitated(specs, fastest)
    return list(specs)


def _choose(spec: EncoderSpec, asked: str, fastest: Fastest, of_slices: bool) -> Precision | None:
    """Choose a new encoder's precision. ``auto`` takes int8 only where its accuracy is measured, which excludes
    scans.
    """
    available = traits_of(spec.checkpoint).precisions(spec)
    if not available:
        return None
    if asked == "auto":
        unmeasured = [] if spec.measured_in_int8 and not of_slices else [Precision.INT8]
        return Precision(next(name for name in fastest() if name in available and name not in unmeasured))
    if asked not in available:
        raise InputError(
            f"{spec.name} has no {asked} form. Give --precision {' or '.join(['auto', *available])}."
        )
    return Precision(asked)


def _check_against_model(specs: Sequence[EncoderSpec], asked: str) -> None:
    for spec in specs:
        if asked == Precision.INT8 and spec.precision is None and traits_of(spec.checkpoint).precisions(spec):
            raise InputError(
                "This model was fitted in floating point, so images in int8 would all look a little odd to it. "
                "Leave --precision out, or fit it again with --precision int8."
            )
    others = {precision_to_run(spec.precision, asked) for spec in specs} - {asked}
    if others and asked != "auto":
        note(
            "models_precision",
            f"The model was fitted in {' and '.join(sorted(others))}, and its error rates hold only in that, so "
            f"--precision {asked} is not used. To change it, fit again.",
        )


def _warn_if_imitated(specs: Sequence[EncoderSpec], fastest: Fastest) -> None:
    """Warn of a half precision that the hardware lacks. int8's weights run at full speed anywhere."""
    halves = {
        str(spec.precision) for spec in specs if spec.precision in (Precision.BFLOAT16, Precision.FLOAT16)
    }
    if halves and (slow := halves - {*fastest()}):
        note(
            "models_precision",
            f"This hardware is not made for {' or '.join(sorted(slow))}, so it imitates it. The error rates hold. "
            f"A model that is fitted here, in {fastest()[0]}, may be faster.",
        )


def fast_precisions(gpu: bool) -> list[str]:
    """Return the precisions that this process's GPU, or its CPU, has instructions for, the fastest first."""
    from forte_ray.encoders.int8.products import native_int8

    precisions = [fastest_float(device_for(gpu))]
    if gpu and precisions == ["bfloat16"]:
        precisions.append("float16")
    if not gpu and native_int8():
        precisions.insert(0, "int8")
    if "float32" not in precisions:
        precisions.append("float32")
    return precisions
