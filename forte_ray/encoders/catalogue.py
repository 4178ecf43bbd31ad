"""What the words given to ``--encoders`` stand for."""

import os
import re
from collections.abc import Sequence

from forte_ray.errors import InputError

CHECKPOINTS = {
    "clip": "openai/clip-vit-base-patch32",
    "vit_msn": "facebook/vit-msn-base",
    "dinov2_base": "facebook/dinov2-base",
    "dinov2_base_196": "facebook/dinov2-base",
    "dinov2_small": "facebook/dinov2-small",
    "dinov2_small_168": "facebook/dinov2-small",
    "siglip": "google/siglip-base-patch16-224",
}
PRESETS = {
    "default": ["dinov2_base_196"],
    "large": ["dinov2_base", "siglip"],
    "paper": ["clip", "vit_msn", "dinov2_base"],
    "fast": ["dinov2_small"],
    "fastest": ["dinov2_small_168"],
}
# The edge of an encoder's images, where that is not the checkpoint's own.
EDGES = {"dinov2_base_196": 196, "dinov2_small_168": 168}

_NAMES = {checkpoint: name for name, checkpoint in CHECKPOINTS.items() if name not in EDGES}


def parse_encoders(encoders: str | Sequence[str]) -> dict[str, str]:
    """Return each encoder's name, with its checkpoint id or folder.

    An item is a preset, a known name, a checkpoint id, a folder, or ``NAME=`` and one of the last three.
    """
    items = encoders.split(",") if isinstance(encoders, str) else map(os.fspath, encoders)
    chosen: dict[str, str] = {}
    for item in (member for word in map(str.strip, items) if word for member in PRESETS.get(word, [word])):
        named = re.fullmatch(r"(\w+)=(.+)", item)
        name, checkpoint = named.groups() if named else (_name(item), item)
        if checkpoint in EDGES and name != checkpoint:
            raise InputError(
                f"{checkpoint} can't be given another name, since its own sets the size of its images."
            )
        checkpoint = CHECKPOINTS.get(checkpoint, checkpoint)
        if chosen.setdefault(name, checkpoint) != checkpoint:
            raise InputError(
                f"Both {chosen[name]} and {checkpoint} would be called {name}. Name them, as in NAME={checkpoint}."
            )
    if not chosen:
        raise InputError("No encoder was given. Name at least one, or a preset such as default.")
    return chosen


def _name(item: str) -> str:
    if "/" not in item and not item.startswith("."):
        return item.rpartition(":")[2]  # of KIND:NAME
    item = item.partition("@")[0]
    return _NAMES.get(item) or re.sub(r"\W+", "_", os.path.basename(os.path.abspath(item)))
