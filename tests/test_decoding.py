import numpy as np
import pytest
from PIL import Image
from samples import encoded, picture

from forte_ray.inputs.decoding import UnreadableImage, decode


def assert_close(image, expected, levels=0):
    assert image.mode == "RGB"
    assert np.abs(np.asarray(image, int) - np.asarray(expected, int)).mean() <= levels


@pytest.mark.parametrize("kind", ["PNG", "BMP", "TIFF", "PPM", "JPEG", "WEBP", "GIF", "AVIF", "JPEG2000"])
def test_formats(kind):
    assert_close(decode(encoded(picture(0), kind)), picture(0), levels=3)


def test_exif_rotation_is_applied():
    exif = Image.Exif()
    exif[0x0112] = 6
    assert_close(decode(encoded(picture(0).rotate(90, expand=True), exif=exif)), picture(0))


def test_transparency_is_white():
    assert_close(decode(encoded(Image.new("RGBA", (4, 4), (9, 9, 9, 0)))), np.full((4, 4, 3), 255))


def test_twelve_bits_in_sixteen_keep_their_shades():
    ramp = np.linspace(0, 4095, 256).astype(np.uint16)[None]
    assert_close(decode(encoded(Image.fromarray(ramp))), np.arange(256)[None, :, None], levels=0.1)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (None, "no image bytes"),
        (b"<html>Not found</html>", "not an image"),
        (b"%!PS-Adobe-3.0 EPSF-3.0\n%%BoundingBox: 0 0 9 9\n", "not an image"),
        (encoded(picture(0, size=(400, 400)), "JPEG")[:3000], "truncated"),
        (b"P6 90000 90000 255 ", "exceeds limit"),
    ],
    ids=["empty", "null", "html", "postscript", "cut", "huge"],
)
def test_unreadable_images_say_why(data, message):
    with pytest.raises(UnreadableImage, match=message):
        decode(data)
