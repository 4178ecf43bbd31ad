"""Words in the space of an encoder that has a text tower, such as SigLIP or CLIP."""

import io
from contextlib import suppress
from dataclasses import dataclass
from importlib import resources
from pathlib import Path
from typing import Self

import numpy as np
from huggingface_hub import constants

from forte_ray.encoders.files import text_files
from forte_ray.errors import InputError, first_line
from forte_ray.schema.encoder_spec import EncoderSpec
from forte_ray.storage.model_folder import digest
from forte_ray.storage.paths import LocalPath

QUALITIES = (
    *(
        "blurred",
        "noisy",
        "dark",
        "overexposed",
        "washed-out",
        "pixelated",
        "heavily compressed",
        "watermarked",
    ),
    *(
        "black and white",
        "sepia",
        "oversaturated",
        "colour negative",
        "sideways",
        "upside-down",
        "half blank",
    ),
    *("striped", "framed", "hand-drawn", "scanned", "computer-generated"),
)
SUBJECTS = tuple(
    word.strip()
    for line in resources.files(__package__).joinpath("subjects.txt").read_text().splitlines()
    for word in line.split(",")
)

_AT_ONCE = 32
_CLOSE = 0.01  # a word whose cosine is within this of the best one's is given too


@dataclass(frozen=True)
class Vocabulary:
    subjects: np.ndarray  # (len(SUBJECTS), width)
    qualities: np.ndarray  # (len(QUALITIES), width), each less their mean

    @classmethod
    def of(cls, spec: EncoderSpec) -> Self:
        """Embed the words with the encoder's text tower. That is done once on a machine, and kept beside its model
        cache.
        """
        texts = [f"a photo of a {word}." for word in SUBJECTS] + [f"a {word} photo." for word in QUALITIES]
        file = (
            LocalPath(constants.HF_ASSETS_CACHE)
            / f"forte-ray/words-{digest([spec.revision, texts])[:16]}.npy"
        )
        try:
            vectors = np.load(io.BytesIO(file.read()), allow_pickle=False)
        except (OSError, ValueError, EOFError):
            vectors = _embedded(text_files(spec.checkpoint, spec.revision), texts)
            np.save(buffer := io.BytesIO(), vectors)
            with suppress(OSError):
                file.write(buffer.getvalue())
        qualities = vectors[len(SUBJECTS) :]
        return cls(vectors[: len(SUBJECTS)], qualities - qualities.mean(axis=0))

    def subject(self, embedding: np.ndarray) -> str:
        """Return the subjects that are nearest to an embedding."""
        cosines = self.subjects @ embedding / np.linalg.norm(embedding)
        return ", ".join(
            SUBJECTS[i] for i in np.argsort(-cosines)[:3] if cosines[i] >= cosines.max() - _CLOSE
        )

    def quality(self, offset: np.ndarray) -> str:
        """Return the quality that an ``offset`` from the usual embedding points to. The subject matters little to
        it.
        """
        return QUALITIES[int(np.argmax(self.qualities @ offset / np.linalg.norm(self.qualities, axis=1)))]


def _embedded(folder: Path, texts: list[str]) -> np.ndarray:
    import torch
    import transformers

    from forte_ray.encoders.network import load_whole, quietly
    from forte_ray.hardware import fastest_dtype

    try:
        with quietly(), torch.inference_mode():
            tokenizer = transformers.AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
            network = load_whole(folder, fastest_dtype(torch.device("cpu")))[0].eval()
            # SigLIP reads its last position, and was trained with all of them filled.
            length = network.config.text_config.max_position_embeddings
            padding = (
                {"padding": "max_length", "max_length": length}
                if "siglip" in network.config.model_type
                else {}
            )
            batches = (
                tokenizer(
                    texts[start : start + _AT_ONCE], return_tensors="pt", **padding or {"padding": True}
                )
                for start in range(0, len(texts), _AT_ONCE)
            )
            vectors = torch.cat([network.get_text_features(**batch).pooler_output for batch in batches])
    except Exception as error:  # each architecture fails in its own way
        raise InputError(f"The encoder's text tower can't be used: {first_line(error)}.") from error
    return torch.nn.functional.normalize(vectors.float()).numpy()
