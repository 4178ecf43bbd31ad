"""Put the real encoders that the tests check into the model cache."""

from forte_ray import InputError
from forte_ray.encoders.catalogue import CHECKPOINTS
from forte_ray.encoders.files import fetch

REAL_ENCODERS = ["dinov2_small", "dinov2_base", "siglip"]

if __name__ == "__main__":
    for name in REAL_ENCODERS:
        try:
            fetch(CHECKPOINTS[name])
        except InputError as error:
            print(f"Tests of {name} will be skipped. {error}")
