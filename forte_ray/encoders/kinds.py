"""Which class runs a checkpoint.

``KIND:NAME`` goes to the class that an installed package lists as ``KIND`` among its ``forte_ray.encoders`` entry
points. Any other checkpoint is a Hugging Face one.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from importlib.metadata import EntryPoint, entry_points

from forte_ray.encoders.base import Encoder
from forte_ray.encoders.catalogue import EDGES, PRESETS
from forte_ray.encoders.configs import HuggingFaceTraits
from forte_ray.encoders.files import fetch, parse_checkpoint
from forte_ray.images.geometry import Geometry
from forte_ray.schema.encoder_spec import EncoderSpec

_DECODING_COST = (
    0.2e9  # the operations that an encoder does on a core while a photograph is decoded on another
)


def _listed(checkpoint: str) -> EntryPoint | None:
    kind, colon, _ = checkpoint.partition(":")
    return next(iter(entry_points(group="forte_ray.encoders", name=kind)), None) if colon else None


def encoder_class(checkpoint: str) -> type[Encoder]:
    """Return the class that runs a checkpoint."""
    if entry := _listed(checkpoint):
        return entry.load()
    from forte_ray.encoders.hugging_face import HuggingFaceEncoder  # seconds of imports

    return HuggingFaceEncoder


def traits_of(checkpoint: str) -> type[Encoder]:
    """Return a class that knows a checkpoint's cost and precisions, and is quick to import."""
    entry = _listed(checkpoint)
    return entry.load() if entry else HuggingFaceTraits


def describe(encoders: Mapping[str, str], appearance: bool = True) -> list[EncoderSpec]:
    """Try each named checkpoint and return its spec, so that trouble shows before any work starts.

    One encoder gives the ``appearance``: a DINOv2, which the settings were chosen on, or else the first that can.
    """
    for checkpoint in encoders.values():
        if not _listed(checkpoint):
            parse_checkpoint(checkpoint)
    specs = [encoder_class(checkpoint).describe(name, checkpoint) for name, checkpoint in encoders.items()]
    specs = [_as_new_models_see(spec, is_papers=set(encoders) == set(PRESETS["paper"])) for spec in specs]
    with_appearance = [spec for spec in specs if spec.appearance and appearance]
    chosen = max(
        with_appearance, key=lambda spec: spec.checkpoint.startswith("facebook/dinov2"), default=None
    )
    return [spec if spec is chosen else replace(spec, appearance=None) for spec in specs]


def _as_new_models_see(spec: EncoderSpec, is_papers: bool) -> EncoderSpec:
    """Return a spec that sees the whole picture. The paper's encoders and other packages' keep their crops."""
    if spec.name in EDGES:
        spec = spec.reshaped(lambda geometry: geometry.scaled_to(EDGES[spec.name]))
    return spec if is_papers or _listed(spec.checkpoint) else spec.reshaped(Geometry.whole)


def costs_of(specs: Sequence[EncoderSpec]) -> dict[str, float]:
    return {spec.name: traits_of(spec.checkpoint).cost(spec) for spec in specs}


def decoding_share(specs: Sequence[EncoderSpec]) -> float:
    """Return about what share of a CPU's work on a photograph is decoding it, and not these encoders."""
    return _DECODING_COST / (_DECODING_COST + sum(costs_of(specs).values()))


def require_checkpoints(specs: Iterable[EncoderSpec]) -> None:
    """Get the files of a model's encoders onto this machine, without loading them."""
    for spec in specs:
        if not _listed(spec.checkpoint):
            fetch(spec.checkpoint, spec.revision)
