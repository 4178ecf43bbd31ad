"""What is known of a picture besides its small copy."""

from typing import NamedTuple, Self

from forte_ray.images.decoding import Picture
from forte_ray.images.headers import Header


class Facts(NamedTuple):
    size: tuple[int, int]  # the stored width and height
    decoded_size: tuple[int, int]  # upright, and smaller for a large JPEG
    file_bytes: int  # 0 if it came as pixels
    header: Header | None  # None also for the few files that Pillow can't open
    # ``Picture`` describes these three.
    lossless: bool = False
    partial: bool = False
    unseen: int = 0

    @classmethod
    def of(cls, picture: Picture) -> Self:
        sizes = picture.size, picture.image.size
        return cls(
            *sizes, picture.file_bytes, picture.header, picture.lossless, picture.partial, picture.unseen
        )
